why: A port that is nothing but its key is known by its place.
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
          ports:
          - {containerPort: 80}
then:
  foreign:
    patch:
    - {op: replace, path: /spec/template/spec/containers/0/ports/0/containerPort, value: 81}
expect: changed
live:
- {pointer: /spec/template/spec/containers/0/ports/0/containerPort, equals: 80}
- {pointer: /spec/template/spec/containers/0/ports/1, absent: true}
