why: The base64 command wraps its lines, and the server stores none of that.
desired:
- apiVersion: v1
  kind: Secret
  metadata: {name: demo}
  data: {a: 'Ymx1

      ZQ==

      ', empty: ''}
expect: settled
