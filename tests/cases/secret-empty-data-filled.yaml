why: An empty Secret is there for a controller to fill.
desired:
- apiVersion: v1
  kind: Secret
  metadata: {name: demo}
  data: {}
then:
  foreign:
    patch:
    - op: add
      path: /data
      value: {token: eA==}
expect: settled
