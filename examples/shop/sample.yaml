apiVersion: example.com/v1
kind: Shop
metadata:
  name: corner
spec:
  image: example.invalid/shop:1
  shards: 2
  settings:
    CURRENCY: EUR
