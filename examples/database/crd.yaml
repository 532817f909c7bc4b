apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: databases.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Database, plural: databases, singular: database}
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            required: [image, login, backupTo]
            properties:
              image: {type: string}
              replicas: {type: integer, minimum: 1, maximum: 9, default: 1}
              login: {type: string, description: The name of a Secret in this namespace.}
              backupTo: {type: string, description: Where the last backup goes.}
              storage:
                type: string
                pattern: ^[1-9][0-9]*[MGT]i$
                description: For each replica. It can only grow.
                default: 1Gi
              storageClass: {type: string, nullable: true}
              users:
                type: array
                items: {type: string}
                default: []
              restore:
                type: string
                nullable: true
                description: A snapshot to load into an empty database.
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              observedGeneration: {type: integer, format: int64}
              plan: {type: string}
              planConfigMap: {type: string}
              conditions:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type, status]
                  properties:
                    type: {type: string}
                    status: {type: string}
                    reason: {type: string}
                    message: {type: string}
                    observedGeneration: {type: integer, format: int64}
                    lastTransitionTime: {type: string, format: date-time}
