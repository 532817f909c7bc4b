why: Without a selector it defaults to RequireDualStack, which sticks and is then invalid on a single-stack cluster.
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
expect: changed
live:
- {pointer: /spec/selector/app, equals: demo}
- {pointer: /spec/ipFamilyPolicy, equals: SingleStack}
- {pointer: /spec/ipFamilies, equals: [IPv4]}
