apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: replications.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Replication, plural: replications, singular: replication}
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
            required: [secret, namespaceSelector]
            properties:
              secret: {type: string, description: The name of a Secret in this namespace.}
              namespaceSelector: {type: string, description: As for kubectl --selector.}
          status:
            type: object
            properties:
              namespaces:
                type: array
                items: {type: string}
                description: Where the copies are.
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
