apiVersion: v1
kind: Secret
metadata:
  name: orders-login
stringData:
  PASSWORD: change-this-password
---
apiVersion: example.com/v1
kind: Database
metadata:
  name: orders
spec:
  image: example.invalid/database:1
  replicas: 2
  login: orders-login
  backupTo: s3://backups.example.invalid/orders
  users: [shop]
  restore: s3://backups.example.invalid/orders/monday
