why: SingleStack sticks, although a new Service without a selector serves both IP families.
desired:
- apiVersion: v1
  kind: Service
  metadata: {name: demo}
  spec:
    clusterIP: None
    ports: [{port: 7000}]
    selector: {app: demo}
then:
  desired:
  - apiVersion: v1
    kind: Service
    metadata: {name: demo}
    spec:
      clusterIP: None
      ports: [{port: 7000}]
expect: changed
live:
- {pointer: /spec/selector}
- {pointer: /spec/ipFamilyPolicy, equals: RequireDualStack}
- {pointer: /spec/ipFamilies, equals: [IPv4, IPv6]}
