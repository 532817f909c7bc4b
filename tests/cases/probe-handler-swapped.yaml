why: Someone swaps a probe's handler; their sidecar has no part in that and stays.
desired:
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: demo}
  spec:
    selector:
      matchLabels: {app: demo}
    template:
      metadata:
        labels: {app: demo}
      spec:
        containers:
        - name: main
          image: example.invalid/app:1
          livenessProbe:
            httpGet: {port: 80}
then:
  foreign:
    patch:
    - op: replace
      path: /spec/template/spec/containers/0/livenessProbe
      value:
        tcpSocket: {port: 80}
    - op: add
      path: /spec/template/spec/containers/-
      value:
        name: proxy
        image: example.invalid/p:1
        livenessProbe:
          tcpSocket: {port: 1}
expect: changed
live:
- {pointer: /spec/template/spec/containers/0/livenessProbe/httpGet/port, equals: 80}
- {pointer: /spec/template/spec/containers/0/livenessProbe/tcpSocket, absent: true}
- {pointer: /spec/template/spec/containers/1/livenessProbe/tcpSocket/port, equals: 1}
