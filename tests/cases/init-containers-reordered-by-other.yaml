why: Init containers run in order.
desired:
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: demo}
  spec:
    selector:
      matchLabels: {app: demo}
    template:
      metadata:
        labels: {app: demo}
      spec:
        containers:
        - {name: main, image: 'example.invalid/app:1'}
        initContainers:
        - {name: wait, image: 'example.invalid/i:1'}
        - {name: migrate, image: 'example.invalid/i:1'}
then:
  foreign:
    patch:
    - {op: move, from: /spec/template/spec/initContainers/1, path: /spec/template/spec/initContainers/0}
expect: changed
live:
- {pointer: /spec/template/spec/initContainers/0/name, equals: wait}
