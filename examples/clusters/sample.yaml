# It waits for: kubectl create secret generic edge --from-file=kubeconfig=edge.yaml
apiVersion: example.com/v1
kind: RemoteApp
metadata:
  name: kiosk
spec:
  kubeconfigSecret: edge
  namespace: default
  image: example.invalid/kiosk:1
  settings:
    LANGUAGE: de
