why: An exported Job selects on the UID of the Job that it came from.
desired:
- apiVersion: batch/v1
  kind: Job
  metadata: {name: demo}
  spec:
    selector:
      matchLabels: {batch.kubernetes.io/controller-uid: 00000000-0000-4000-8000-000000000001}
    template:
      metadata:
        labels: {batch.kubernetes.io/controller-uid: 00000000-0000-4000-8000-000000000001, controller-uid: 00000000-0000-4000-8000-000000000001,
          job-name: demo}
      spec:
        restartPolicy: Never
        containers:
        - {name: main, image: 'example.invalid/app:1'}
  status: {succeeded: 1}
expect: settled
