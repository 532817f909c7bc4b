why: A key added to an atomic map leaves every desired value in place.
desired:
- apiVersion: v1
  kind: Service
  metadata: {name: demo}
  spec:
    selector: {app: demo}
    ports:
    - {name: web, port: 7000}
then:
  foreign:
    patch:
    - {op: add, path: /spec/selector/extra, value: x}
expect: changed
live:
- pointer: /spec/selector
  equals: {app: demo}
