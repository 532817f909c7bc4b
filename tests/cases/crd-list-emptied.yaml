why: An apply removes an emptied list, and its default comes back.
setup:
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: boxs.cases.example.com}
  spec:
    group: cases.example.com
    scope: Namespaced
    names: {kind: Box, plural: boxs}
    versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                m:
                  type: object
                  additionalProperties: {type: string}
                tags:
                  type: array
                  x-kubernetes-list-type: set
                  items: {type: string}
                  default: [all]
                data:
                  type: object
                  properties:
                    size: {type: integer}
                limits:
                  type: object
                  additionalProperties: {type: string}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
desired:
- apiVersion: cases.example.com/v1
  kind: Box
  metadata: {name: demo}
  spec:
    tags: [a]
then:
  desired:
  - apiVersion: cases.example.com/v1
    kind: Box
    metadata: {name: demo}
    spec:
      tags: []
expect: changed
live:
- pointer: /spec/tags
  equals: []
