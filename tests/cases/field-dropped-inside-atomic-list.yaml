why: A field dropped from an atomic list's item looks like a default.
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
        tolerations:
        - {key: a, operator: Exists, effect: NoSchedule}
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
          - {name: main, image: 'example.invalid/app:1'}
          tolerations:
          - {key: a, operator: Exists}
expect: changed
live:
- {pointer: /spec/template/spec/tolerations/0/effect, absent: true}
