why: A restored backup has no managedFields.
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
then:
  foreign:
    patch:
    - {op: replace, path: /spec/template/spec/containers/0/image, value: 'example.invalid/app:9'}
    - op: replace
      path: /metadata/managedFields
      value:
      - {}
expect: changed
live:
- {pointer: /spec/template/spec/containers/0/image, equals: 'example.invalid/app:1'}
