apiVersion: v1
data:
  a: "\xE9"
kind: ConfigMap
metadata:
  name: demo
---
apiVersion: v1
kind: Secret
metadata:
  annotations:
    reconcilekit/generate: password
    reconcilekit/generate-length: '32'
  name: db
stringData:
  user: shop
---
apiVersion: v1
imagePullSecrets:
- name: pull
kind: ServiceAccount
metadata:
  name: demo
---
apiVersion: apps/v1
kind: Deployment
metadata:
  annotations:
    reconcilekit/ignore: spec.replicas
    reconcilekit/stage: '0'
  name: demo
spec:
  selector:
    matchLabels:
      app: demo
  template:
    metadata:
      labels:
        app: demo
    spec:
      containers:
      - image: example.invalid/app:1
        name: main
