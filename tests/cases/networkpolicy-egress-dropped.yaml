why: The old default would go on denying all egress.
desired:
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata: {name: demo}
  spec:
    podSelector: {}
    egress:
    - {}
then:
  desired:
  - apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata: {name: demo}
    spec:
      podSelector: {}
expect: changed
live:
- pointer: /spec/policyTypes
  equals: [Ingress]
