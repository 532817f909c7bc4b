why: An empty map says something, and filling it moves no ownership.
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
    - {op: add, path: /spec/template/spec/volumes/0/emptyDir/medium, value: Memory}
expect: changed
live:
- pointer: /spec/template/spec/volumes/0/emptyDir
  equals: {}
