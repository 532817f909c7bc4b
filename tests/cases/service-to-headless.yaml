why: An allocated address cannot be given up.
desired:
- apiVersion: v1
  kind: Service
  metadata: {name: demo}
  spec:
    selector: {app: demo}
    ports:
    - {name: web, port: 7000}
then:
  desired:
  - apiVersion: v1
    kind: Service
    metadata: {name: demo}
    spec:
      selector: {app: demo}
      ports:
      - {name: web, port: 7000}
      clusterIP: None
expect: refused
mentions: clusterIP
