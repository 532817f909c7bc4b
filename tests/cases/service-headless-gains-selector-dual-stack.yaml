why: The second IP family was a default, and a single-stack cluster rejects it beside a selector.
desired:
- apiVersion: v1
  kind: Service
  metadata: {name: demo}
  spec:
    clusterIP: None
    ports: [{port: 7000}]
then:
  desired:
  - apiVersion: v1
    kind: Service
    metadata: {name: demo}
    spec:
      clusterIP: None
      ports: [{port: 7000}]
      selector: {app: demo}
      ipFamilyPolicy: PreferDualStack
expect: changed
live:
- {pointer: /spec/selector/app, equals: demo}
- {pointer: /spec/ipFamilyPolicy, equals: PreferDualStack}
- {pointer: /spec/ipFamilies, equals: [IPv4]}
