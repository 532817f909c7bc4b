why: A replace takes all our labels and annotations, and the object is still ours.
desired:
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: demo}
  data: {colour: blue}
then:
  foreign:
    patch:
    - {op: remove, path: /metadata/labels}
    - {op: remove, path: /metadata/annotations}
expect: changed
live:
- {pointer: /data/colour, equals: blue}
