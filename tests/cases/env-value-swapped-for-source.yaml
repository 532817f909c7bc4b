why: Someone replaces a value with a source, and the two together are invalid.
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
  foreign:
    patch:
    - op: replace
      path: /spec/template/spec/containers/0/env/0
      value:
        name: A
        valueFrom:
          fieldRef: {fieldPath: metadata.name}
    - op: add
      path: /spec/template/spec/containers/0/env/-
      value:
        name: THEIRS
        valueFrom:
          fieldRef: {fieldPath: metadata.name}
expect: changed
live:
- {pointer: /spec/template/spec/containers/0/env/0/value, equals: '1'}
- {pointer: /spec/template/spec/containers/0/env/0/valueFrom, absent: true}
- {pointer: /spec/template/spec/containers/0/env/1/name, equals: THEIRS}
