# A small application. Try: reconcilekit plan -f examples/guestbook --name guestbook
apiVersion: v1
kind: ConfigMap
metadata:
  name: guestbook
data:
  greeting: Hello
---
apiVersion: v1
kind: Secret
metadata:
  name: guestbook
  annotations:
    reconcilekit/generate: password
---
apiVersion: v1
kind: Service
metadata:
  name: guestbook
spec:
  selector: {app: guestbook}
  ports:
    - {name: web, port: 80, targetPort: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: guestbook
spec:
  replicas: 2
  selector:
    matchLabels: {app: guestbook}
  template:
    metadata:
      labels: {app: guestbook}
    spec:
      containers:
        - name: web
          image: example.invalid/guestbook:1.0
          envFrom:
            - configMapRef: {name: guestbook}
            - secretRef: {name: guestbook}
          resources:
            requests: {cpu: 0.25, memory: 128Mi}
