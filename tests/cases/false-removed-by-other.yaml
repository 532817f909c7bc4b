why: False is not the same as absent.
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
        automountServiceAccountToken: false
then:
  foreign:
    patch:
    - {op: remove, path: /spec/template/spec/automountServiceAccountToken}
expect: changed
live:
- {pointer: /spec/template/spec/automountServiceAccountToken, equals: false}
