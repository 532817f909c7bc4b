why: The data of an immutable ConfigMap cannot change.
desired:
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: demo}
  data: {a: '1'}
  immutable: true
then:
  desired:
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: demo}
    data: {a: '2'}
    immutable: true
expect: refused
mentions: data
