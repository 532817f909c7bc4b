why: A new variable of ours is no renaming of someone else's with the same value.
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
          - name: main
            image: example.invalid/app:1
            env:
            - {name: A, value: '1'}
            - {name: B, value: 'on'}
  foreign:
    patch:
    - op: add
      path: /spec/template/spec/containers/0/env/-
      value: {name: THEIRS, value: 'on'}
expect: changed
live:
- {pointer: /spec/template/spec/containers/0/env/2/value, equals: 'on'}
