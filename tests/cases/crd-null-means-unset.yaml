why: An apply that sends null for a typed field is rejected.
setup:
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: dials.cases.example.com}
  spec:
    group: cases.example.com
    scope: Namespaced
    names: {kind: Dial, plural: dials}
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
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
desired:
- apiVersion: cases.example.com/v1
  kind: Dial
  metadata: {name: demo}
  spec: {a: x, b: null}
expect: settled
live:
- pointer: /spec
  equals: {a: x}
