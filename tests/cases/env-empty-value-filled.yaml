why: An empty value is not stored, but one that someone fills is drift.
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
          - {name: A, value: ''}
then:
  foreign:
    patch:
    - {op: add, path: /spec/template/spec/containers/0/env/0/value, value: x}
expect: changed
live:
- {pointer: /spec/template/spec/containers/0/env/0/value, absent: true}
