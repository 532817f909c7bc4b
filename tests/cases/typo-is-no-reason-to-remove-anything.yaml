why: An invalid desired value must not cost other managers their fields.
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
          - {name: main, image: 'example.invalid/app:1', imagePullPolicy: Sometimes}
  foreign:
    patch:
    - op: add
      path: /spec/template/spec/containers/0/env
      value:
      - {name: THEIRS, value: '1'}
expect: refused
mentions: imagePullPolicy
live:
- {pointer: /spec/template/spec/containers/0/env/0/name, equals: THEIRS}
