why: An empty selector means every pod.
desired:
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata: {name: demo}
  spec:
    podSelector: {}
then:
  foreign:
    patch:
    - op: add
      path: /spec/podSelector/matchLabels
      value: {a: b}
expect: changed
live:
- pointer: /spec/podSelector
  equals: {}
