why: Our entry comes back beside the platform's.
desired:
- apiVersion: v1
  kind: ServiceAccount
  metadata: {name: demo}
  imagePullSecrets:
  - {name: ours}
then:
  foreign:
    patch:
    - op: replace
      path: /imagePullSecrets
      value:
      - {name: platform}
expect: changed
live:
- pointer: /imagePullSecrets
  equals:
  - {name: ours}
  - {name: platform}
