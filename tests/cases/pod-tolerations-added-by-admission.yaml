why: Admission appends tolerations, and an update may not remove them.
desired:
- apiVersion: v1
  kind: Pod
  metadata: {name: demo}
  spec:
    containers:
    - {name: main, image: 'example.invalid/app:1'}
    tolerations:
    - {key: a, operator: Exists}
then:
  desired:
  - apiVersion: v1
    kind: Pod
    metadata: {name: demo}
    spec:
      containers:
      - {name: main, image: 'example.invalid/app:2'}
      tolerations:
      - {key: a, operator: Exists}
expect: changed
live:
- {pointer: /spec/containers/0/image, equals: 'example.invalid/app:2'}
