why: Changing the strategy beside a defaulted block.
desired:
- apiVersion: apps/v1
  kind: DaemonSet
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
    kind: DaemonSet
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
      updateStrategy: {type: OnDelete}
expect: changed
live:
- {pointer: /spec/updateStrategy/type, equals: OnDelete}
