why: Two entries for one address are legal, but not in an apply.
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
        hostAliases:
        - ip: 192.0.2.1
          hostnames: [a]
        - ip: 192.0.2.1
          hostnames: [b]
expect: settled
live:
- pointer: /spec/template/spec/hostAliases/0/hostnames
  equals: [a, b]
