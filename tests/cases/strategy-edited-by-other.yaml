why: Someone switches back to RollingUpdate, and its defaults become theirs.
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
    strategy: {type: Recreate}
then:
  foreign:
    patch:
    - {op: replace, path: /spec/strategy/type, value: RollingUpdate}
expect: changed
live:
- pointer: /spec/strategy
  equals: {type: Recreate}
