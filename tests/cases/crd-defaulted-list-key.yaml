why: Part of a list's key is left to its default, and others add to a set.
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
    - {op: add, path: /spec/tags/-, value: theirs}
expect: settled
