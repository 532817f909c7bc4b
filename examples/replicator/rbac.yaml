# The roles cover what the samples show. They do not cover branches that no sample takes, effects, or kinds
# that an earlier release made. For those, add a sample, or a role with their rules.
apiVersion: v1
kind: ServiceAccount
metadata: {name: replicator, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: 'default:replicator'}
rules:
- apiGroups: [""]
  resources: [configmaps, secrets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [get, create, patch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
- apiGroups: [example.com]
  resources: [replications]
  verbs: [get, list, watch, patch]
- apiGroups: [example.com]
  resources: [replications/finalizers]
  verbs: [update]
- apiGroups: [example.com]
  resources: [replications/status]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: 'default:replicator'}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: default:replicator
subjects:
- {kind: ServiceAccount, name: replicator, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: 'default:replicator', namespace: default}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: 'default:replicator', namespace: default}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: default:replicator
subjects:
- {kind: ServiceAccount, name: replicator, namespace: default}
