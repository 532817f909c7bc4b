why: An item that someone inserts between ours is not a reordering.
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
        - name: main
          image: example.invalid/app:1
          env:
          - {name: A, value: '1'}
          - {name: B, value: '2'}
then:
  foreign:
    patch:
    - op: add
      path: /spec/template/spec/containers/0/env/1
      value: {name: X, value: x}
expect: settled
live:
- {pointer: /spec/template/spec/containers/0/env/1/name, equals: X}
