why: Someone edits a value through stringData.
desired:
- apiVersion: v1
  kind: Secret
  metadata: {name: demo}
  stringData: {a: old}
then:
  foreign:
    patch:
    - op: add
      path: /stringData
      value: {a: theirs}
expect: changed
live:
- {pointer: /data/a, equals: b2xk}
