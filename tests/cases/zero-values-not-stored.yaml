why: The server drops or defaults these zeros.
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
          imagePullPolicy: ''
          env: []
          args: []
          readinessProbe:
            tcpSocket: {port: 1}
            timeoutSeconds: 0
        hostNetwork: false
        nodeSelector: {}
        tolerations: []
    paused: false
    minReadySeconds: 0
expect: settled
