why: A binding's role is immutable, in other words.
desired:
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: demo}
  roleRef: {kind: Role, name: a}
then:
  desired:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: demo}
    roleRef: {kind: Role, name: b}
expect: refused
mentions: roleRef.*on_immutable
