why: Our entry goes, and the platform's stays.
desired:
- apiVersion: v1
  kind: ServiceAccount
  metadata: {name: demo}
  imagePullSecrets:
  - {name: ours}
  - {name: old}
then:
  desired:
  - apiVersion: v1
    kind: ServiceAccount
    metadata: {name: demo}
    imagePullSecrets:
    - {name: ours}
  foreign:
    patch:
    - op: add
      path: /imagePullSecrets/-
      value: {name: platform}
expect: changed
live:
- pointer: /imagePullSecrets
  equals:
  - {name: ours}
  - {name: platform}
