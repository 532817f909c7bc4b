why: A reorder moves no ownership, yet decides whether a reference expands.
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
          - {name: BASE, value: /srv}
          - {name: FULL, value: $(BASE)/x}
then:
  foreign:
    patch:
    - {op: move, from: /spec/template/spec/containers/0/env/1, path: /spec/template/spec/containers/0/env/0}
expect: changed
live:
- {pointer: /spec/template/spec/containers/0/env/0/name, equals: BASE}
