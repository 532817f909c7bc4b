why: The renamed container goes, and a real sidecar stays.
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
    - {op: replace, path: /spec/template/spec/containers/0/name, value: renamed}
    - op: add
      path: /spec/template/spec/containers/0
      value: {name: proxy, image: 'example.invalid/p:1'}
expect: changed
live:
- {pointer: /spec/template/spec/containers/0/name, equals: proxy}
- {pointer: /spec/template/spec/containers/1/name, equals: main}
- {pointer: /spec/template/spec/containers/2, absent: true}
