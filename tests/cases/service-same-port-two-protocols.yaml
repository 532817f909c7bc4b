why: Two ports differ only in a protocol that one of them leaves out.
desired:
- apiVersion: v1
  kind: Service
  metadata: {name: demo}
  spec:
    selector: {app: demo}
    ports:
    - {name: udp, port: 53, protocol: UDP}
    - {name: tcp, port: 53}
expect: settled
