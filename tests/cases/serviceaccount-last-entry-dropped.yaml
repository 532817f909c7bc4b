why: The list leaves the desired object, and the platform's entry stays.
desired:
- apiVersion: v1
  kind: ServiceAccount
  metadata: {name: demo}
  imagePullSecrets:
  - {name: ours}
then:
  desired:
  - apiVersion: v1
    kind: ServiceAccount
    metadata: {name: demo}
  foreign:
    patch:
    - op: add
      path: /imagePullSecrets/-
      value: {name: platform}
expect: changed
live:
- pointer: /imagePullSecrets
  equals:
  - {name: platform}
