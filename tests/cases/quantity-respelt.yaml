why: Another spelling of the same amount is no new intent.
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
          resources:
            limits: {cpu: '1'}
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
            resources:
              limits: {cpu: 1000m}
expect: settled
