why: A stated policy is no default, so it stays when the selector goes.
desired:
- apiVersion: v1
  kind: Service
  metadata: {name: demo}
  spec:
    clusterIP: None
    ports: [{port: 7000}]
    selector: {app: demo}
    ipFamilyPolicy: SingleStack
then:
  desired:
  - apiVersion: v1
    kind: Service
    metadata: {name: demo}
    spec:
      clusterIP: None
      ports: [{port: 7000}]
      ipFamilyPolicy: SingleStack
expect: changed
live:
- {pointer: /spec/selector}
- {pointer: /spec/ipFamilyPolicy, equals: SingleStack}
