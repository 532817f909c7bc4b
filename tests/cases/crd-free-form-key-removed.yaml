why: Nobody owns a removal.
setup:
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: bags.cases.example.com}
  spec:
    group: cases.example.com
    scope: Namespaced
    names: {kind: Bag, plural: bags}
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
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
desired:
- apiVersion: cases.example.com/v1
  kind: Bag
  metadata: {name: demo}
  spec:
    config: {a: '1'}
then:
  foreign:
    patch:
    - {op: remove, path: /spec/config/a}
expect: changed
live:
- {pointer: /spec/config/a, equals: '1'}
