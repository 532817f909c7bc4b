# Only for `reconcilekit manifests`, which needs the Secret that the sample waits for, and sends no request.
apiVersion: v1
kind: Secret
metadata:
  name: edge
stringData:
  kubeconfig: |
    current-context: edge
    contexts: [{name: edge, context: {cluster: edge}}]
    clusters: [{name: edge, cluster: {server: "https://edge.invalid"}}]
