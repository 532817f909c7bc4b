why: A validation rule names only the parent of the two alternatives.
setup:
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: forks.cases.example.com}
  spec:
    group: cases.example.com
    scope: Namespaced
    names: {kind: Fork, plural: forks}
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
                a: {type: string}
                b: {type: string}
                note: {type: string}
              x-kubernetes-validations:
              - {rule: has(self.a) != has(self.b)}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
desired:
- apiVersion: cases.example.com/v1
  kind: Fork
  metadata: {name: demo}
  spec: {a: x}
then:
  foreign:
    patch:
    - op: replace
      path: /spec
      value: {b: y, note: theirs}
expect: changed
live:
- pointer: /spec
  equals: {a: x, note: theirs}
