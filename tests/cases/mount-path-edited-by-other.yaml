why: Editing an item's key reads as a removal and an addition, and both would stay.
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
          volumeMounts:
          - {name: v, mountPath: /ours}
        volumes:
        - name: v
          emptyDir: {}
then:
  foreign:
    patch:
    - {op: replace, path: /spec/template/spec/containers/0/volumeMounts/0/mountPath, value: /theirs}
expect: changed
live:
- pointer: /spec/template/spec/containers/0/volumeMounts
  equals:
  - {name: v, mountPath: /ours}
