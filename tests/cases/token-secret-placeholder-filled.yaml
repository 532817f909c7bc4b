why: The token controller fills an empty token.
desired:
- apiVersion: v1
  kind: Secret
  metadata:
    name: demo
    annotations: {kubernetes.io/service-account.name: demo}
  type: kubernetes.io/service-account-token
  data: {token: ''}
then:
  foreign:
    patch:
    - op: add
      path: /data
      value: {token: eA==}
expect: settled
