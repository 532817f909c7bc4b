why: Keeping only the last of a repeated name would change what a reference expands to.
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
            - {name: B, value: $(A)}
            - {name: A, value: '2'}
expect: refused
mentions: A is set twice
