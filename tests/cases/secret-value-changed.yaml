why: The digest leaves values out, so it does not show this.
desired:
- apiVersion: v1
  kind: Secret
  metadata: {name: demo}
  stringData: {a: old}
then:
  desired:
  - apiVersion: v1
    kind: Secret
    metadata: {name: demo}
    stringData: {a: new}
expect: changed
live:
- {pointer: /data/a, equals: bmV3}
