apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: remoteapps.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: RemoteApp, plural: remoteapps, singular: remoteapp}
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
            required: [kubeconfigSecret, namespace, image]
            properties:
              kubeconfigSecret:
                type: string
                description: The name of a Secret in this namespace, with the key kubeconfig. If it comes to name
                  another cluster, the objects in the old one stay there.
              namespace:
                type: string
                description: The namespace in that cluster. The kubeconfig's user needs get, list, create, patch
                  and delete on configmaps and deployments there.
                x-kubernetes-validations:
                - message: a change would leave the old objects behind
                  rule: self == oldSelf
              image: {type: string}
              settings:
                type: object
                additionalProperties: {type: string}
                default: {}
              intervalSeconds: {type: integer, minimum: 1, default: 60}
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
