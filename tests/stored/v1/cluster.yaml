# What format version 1 applies for desired.yaml, as a named set and as an owner's.
apiVersion: v1
kind: Namespace
metadata:
  name: named
---
apiVersion: v1
kind: Namespace
metadata:
  name: owned
---
apiVersion: v1
kind: ConfigMap
metadata:
  annotations:
    applyset.kubernetes.io/additional-namespaces: ''
    applyset.kubernetes.io/contains-group-kinds: ConfigMap,Deployment.apps,Secret,ServiceAccount
    applyset.kubernetes.io/tooling: reconcilekit/v1
  labels:
    applyset.kubernetes.io/id: applyset-4oktyU4FdCgjjv_K9mq9kj-q36BoallH_Bq7BrUAdMw-v1
    reconcilekit/manager: v1-operator-1e2961c6
  name: reconcilekit-shop-63657d4f0924
  namespace: named
---
apiVersion: v1
imagePullSecrets:
- name: pull
kind: ServiceAccount
metadata:
  annotations:
    reconcilekit/digest: v1:8f0228cc5eb70c33f72d94709a5d78be
    reconcilekit/entries: '{"imagePullSecrets":[{"name":"pull"}]}'
    reconcilekit/member: v1:f42afb7be63f4b9d8cc6c8b19108f8ea
  labels:
    applyset.kubernetes.io/part-of: applyset-4oktyU4FdCgjjv_K9mq9kj-q36BoallH_Bq7BrUAdMw-v1
    reconcilekit/manager: v1-operator-1e2961c6
  name: demo
  namespace: named
---
apiVersion: v1
data:
  a: "\xE9"
kind: ConfigMap
metadata:
  annotations:
    reconcilekit/digest: v1:d2c92318bb6950665bdb25abc17ef24f
    reconcilekit/member: v1:8f0d048e7246c4a5adde49c27a7d7609
  labels:
    applyset.kubernetes.io/part-of: applyset-4oktyU4FdCgjjv_K9mq9kj-q36BoallH_Bq7BrUAdMw-v1
    reconcilekit/manager: v1-operator-1e2961c6
  name: demo
  namespace: named
---
apiVersion: v1
data:
  password: bWFkZS11cA==
  user: c2hvcA==
kind: Secret
metadata:
  annotations:
    reconcilekit/digest: v1:024b6eef6bf4d1ff6f8578f17e41e106
    reconcilekit/generate: password
    reconcilekit/generate-length: '32'
    reconcilekit/member: v1:b1ef03274f7bb721836a7dc2529f62f9
  labels:
    applyset.kubernetes.io/part-of: applyset-4oktyU4FdCgjjv_K9mq9kj-q36BoallH_Bq7BrUAdMw-v1
    reconcilekit/manager: v1-operator-1e2961c6
  name: db
  namespace: named
---
apiVersion: apps/v1
kind: Deployment
metadata:
  annotations:
    reconcilekit/digest: v1:6f59261efc8a5adb6d276c48a0063629
    reconcilekit/ignore: spec.replicas
    reconcilekit/member: v1:da741093ece60ccc961842c67e43ec47
    reconcilekit/stage: '0'
  labels:
    applyset.kubernetes.io/part-of: applyset-4oktyU4FdCgjjv_K9mq9kj-q36BoallH_Bq7BrUAdMw-v1
    reconcilekit/manager: v1-operator-1e2961c6
  name: demo
  namespace: named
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
---
apiVersion: v1
kind: ConfigMap
metadata:
  annotations:
    applyset.kubernetes.io/additional-namespaces: ''
    applyset.kubernetes.io/contains-group-kinds: ConfigMap,Deployment.apps,Secret,ServiceAccount
    applyset.kubernetes.io/tooling: reconcilekit/v1
  labels:
    applyset.kubernetes.io/id: applyset-JVxk8G6WlmqDSkZQcfiHosuM7EuRLda5F6uRRJetIk0-v1
    reconcilekit/manager: v1-operator-1e2961c6
  name: reconcilekit-shop-d523f0df4122
  namespace: owned
  ownerReferences:
  - apiVersion: example.com/v1
    blockOwnerDeletion: false
    controller: false
    kind: Shop
    name: shop
    uid: 0-1
---
apiVersion: v1
imagePullSecrets:
- name: pull
kind: ServiceAccount
metadata:
  annotations:
    reconcilekit/digest: v1:ed7a761d346d19fd5dc7c205e604d057
    reconcilekit/entries: '{"imagePullSecrets":[{"name":"pull"}]}'
    reconcilekit/member: v1:3b3a680bb95f72d2570a92881dd31688
  labels:
    applyset.kubernetes.io/part-of: applyset-JVxk8G6WlmqDSkZQcfiHosuM7EuRLda5F6uRRJetIk0-v1
    reconcilekit/manager: v1-operator-1e2961c6
  name: demo
  namespace: owned
  ownerReferences:
  - apiVersion: example.com/v1
    blockOwnerDeletion: true
    controller: true
    kind: Shop
    name: shop
    uid: 0-1
---
apiVersion: v1
data:
  a: "\xE9"
kind: ConfigMap
metadata:
  annotations:
    reconcilekit/digest: v1:43c5e7854dad49c55ae3055f2b93fa11
    reconcilekit/member: v1:937ab620e28ce0ddaebdb47c92a9fbac
  labels:
    applyset.kubernetes.io/part-of: applyset-JVxk8G6WlmqDSkZQcfiHosuM7EuRLda5F6uRRJetIk0-v1
    reconcilekit/manager: v1-operator-1e2961c6
  name: demo
  namespace: owned
  ownerReferences:
  - apiVersion: example.com/v1
    blockOwnerDeletion: true
    controller: true
    kind: Shop
    name: shop
    uid: 0-1
---
apiVersion: v1
data:
  password: bWFkZS11cA==
  user: c2hvcA==
kind: Secret
metadata:
  annotations:
    reconcilekit/digest: v1:322437e135af60985255326e6a3c3fab
    reconcilekit/generate: password
    reconcilekit/generate-length: '32'
    reconcilekit/member: v1:52068c78ce2e3a8b033100e7a44abead
  labels:
    applyset.kubernetes.io/part-of: applyset-JVxk8G6WlmqDSkZQcfiHosuM7EuRLda5F6uRRJetIk0-v1
    reconcilekit/manager: v1-operator-1e2961c6
  name: db
  namespace: owned
  ownerReferences:
  - apiVersion: example.com/v1
    blockOwnerDeletion: true
    controller: true
    kind: Shop
    name: shop
    uid: 0-1
---
apiVersion: apps/v1
kind: Deployment
metadata:
  annotations:
    reconcilekit/digest: v1:b24e424b399047315cc700c5393be59f
    reconcilekit/ignore: spec.replicas
    reconcilekit/member: v1:a5659c25428ded332523a454c547a7b8
    reconcilekit/stage: '0'
  labels:
    applyset.kubernetes.io/part-of: applyset-JVxk8G6WlmqDSkZQcfiHosuM7EuRLda5F6uRRJetIk0-v1
    reconcilekit/manager: v1-operator-1e2961c6
  name: demo
  namespace: owned
  ownerReferences:
  - apiVersion: example.com/v1
    blockOwnerDeletion: true
    controller: true
    kind: Shop
    name: shop
    uid: 0-1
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
