why: The error names only one of the two maps that hold the key.
desired:
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: demo}
  data: {colour: blue}
then:
  foreign:
    patch:
    - {op: remove, path: /data}
    - op: add
      path: /binaryData
      value: {colour: eA==, theirs: eA==}
expect: changed
live:
- {pointer: /data/colour, equals: blue}
- pointer: /binaryData
  equals: {theirs: eA==}
