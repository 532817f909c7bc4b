why: An edit inside such an item, and a removal from a set.
setup:
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: grids.cases.example.com}
  spec:
    group: cases.example.com
    scope: Namespaced
    names: {kind: Grid, plural: grids}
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
                cells:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [id, zone]
                  items:
                    type: object
                    required: [id]
                    properties:
                      id: {type: string}
                      zone: {type: string, default: near}
                      size: {type: string}
                tags:
                  type: array
                  x-kubernetes-list-type: set
                  items: {type: string}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
desired:
- apiVersion: cases.example.com/v1
  kind: Grid
  metadata: {name: demo}
  spec:
    cells:
    - {id: a, size: '1'}
    - {id: a, zone: far, size: '2'}
    tags: [x]
then:
  foreign:
    patch:
    - {op: replace, path: /spec/cells/0/size, value: '9'}
    - {op: remove, path: /spec/tags/0}
expect: changed
live:
- {pointer: /spec/cells/0/size, equals: '1'}
- pointer: /spec/tags
  equals: [x]
