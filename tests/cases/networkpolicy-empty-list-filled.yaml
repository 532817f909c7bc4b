why: A rule added to a deny-all policy opens it.
desired:
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata: {name: demo}
  spec:
    podSelector: {}
    policyTypes: [Ingress]
    ingress: []
then:
  foreign:
    patch:
    - op: add
      path: /spec/ingress
      value:
      - {}
expect: changed
live:
- {pointer: /spec/ingress, absent: true}
