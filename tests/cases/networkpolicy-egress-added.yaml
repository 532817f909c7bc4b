why: policyTypes is defaulted only once, so new egress rules would do nothing.
desired:
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata: {name: demo}
  spec:
    podSelector: {}
then:
  desired:
  - apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata: {name: demo}
    spec:
      podSelector: {}
      egress:
      - {}
expect: changed
live:
- pointer: /spec/policyTypes
  equals: [Ingress, Egress]
