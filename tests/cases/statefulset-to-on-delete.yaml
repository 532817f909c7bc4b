why: The defaulted rollingUpdate block makes OnDelete invalid.
desired:
- apiVersion: apps/v1
  kind: StatefulSet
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
    serviceName: demo
then:
  desired:
  - apiVersion: apps/v1
    kind: StatefulSet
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
      serviceName: demo
      updateStrategy: {type: OnDelete}
expect: changed
live:
- pointer: /spec/updateStrategy
  equals: {type: OnDelete}
