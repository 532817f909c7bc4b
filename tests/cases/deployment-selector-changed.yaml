why: A selector is immutable.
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
        matchLabels: {app: demo, x: y}
      template:
        metadata:
          labels: {app: demo, x: y}
        spec:
          containers:
          - {name: main, image: 'example.invalid/app:1'}
expect: refused
mentions: spec.selector
