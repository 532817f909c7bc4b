why: A field that a create wrote survives its removal from an apply, unless its ownership moved.
existing:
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
existing_manager: OpenAPI-Generator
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
expect: changed
live:
- pointer: /spec/template/spec/containers/0/env
  equals:
  - {name: A, value: '1'}
