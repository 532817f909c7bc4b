why: Someone swaps a volume's source, and an apply would give it two.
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
        volumes:
        - name: v
          emptyDir: {}
then:
  foreign:
    patch:
    - op: replace
      path: /spec/template/spec/volumes/0
      value:
        name: v
        hostPath: {path: /}
expect: changed
live:
- pointer: /spec/template/spec/volumes/0/emptyDir
  equals: {}
- {pointer: /spec/template/spec/volumes/0/hostPath, absent: true}
