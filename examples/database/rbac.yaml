# The roles cover what the samples show. They do not cover branches that no sample takes, effects, or kinds
# that an earlier release made. For those, add a sample, or a role with their rules.
apiVersion: v1
kind: ServiceAccount
metadata: {name: database-operator, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: 'default:database-operator'}
rules:
- apiGroups: [""]
  resources: [configmaps, secrets, services]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [get, list, create, patch]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [list, watch, patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, delete]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [apps]
  resources: [statefulsets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [example.com]
  resources: [databases]
  verbs: [get, list, watch, patch]
- apiGroups: [example.com]
  resources: [databases/finalizers]
  verbs: [update]
- apiGroups: [example.com]
  resources: [databases/status]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: 'default:database-operator'}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: default:database-operator
subjects:
- {kind: ServiceAccount, name: database-operator, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: 'default:database-operator', namespace: default}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: 'default:database-operator', namespace: default}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: default:database-operator
subjects:
- {kind: ServiceAccount, name: database-operator, namespace: default}
