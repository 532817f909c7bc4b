why: The protocol is part of a port's key, although we left it to its default.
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
    - {op: replace, path: /spec/ports/0/protocol, value: UDP}
    - op: add
      path: /spec/ports/-
      value: {name: theirs, port: 9}
expect: changed
live:
- {pointer: /spec/ports/1/protocol, equals: TCP}
- {pointer: /spec/ports/0/name, equals: theirs}
- {pointer: /spec/ports/2, absent: true}
