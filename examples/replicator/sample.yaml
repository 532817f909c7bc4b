apiVersion: v1
kind: Namespace
metadata:
  name: team-a
  labels: {registry: shared}
  annotations: {example.com/accepts-secrets-from: default}
---
apiVersion: v1
kind: Secret
metadata:
  name: registry
stringData:
  token: change-this-token
---
apiVersion: example.com/v1
kind: Replication
metadata:
  name: registry
spec:
  secret: registry
  namespaceSelector: registry=shared
