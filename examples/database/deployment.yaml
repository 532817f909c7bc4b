# One replica holds the Lease and works. The other stands by.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: database-operator
  namespace: default
spec:
  replicas: 2
  selector:
    matchLabels: {app: database-operator}
  template:
    metadata:
      labels: {app: database-operator}
    spec:
      serviceAccountName: database-operator
      volumes:
        - {name: stand-in, emptyDir: {}}  # for sql.py. A real client needs none
      containers:
        - name: operator
          image: example.invalid/database-operator:1  # yours, with reconcilekit and this folder
          command: [python, database.py]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          volumeMounts:
            - {name: stand-in, mountPath: /tmp}
          ports:
            - {name: probes, containerPort: 8081}
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            initialDelaySeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
