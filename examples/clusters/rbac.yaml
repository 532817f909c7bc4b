# The roles cover what the samples show. They do not cover branches that no sample takes, effects, or kinds
# that an earlier release made. For those, add a sample, or a role with their rules.
# For RemoteApp default/kiosk, the operator sends a request of its own. That was not sent, and the roles cover
# neither it nor what follows it.
apiVersion: v1
kind: ServiceAccount
metadata: {name: clusters-operator, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: 'default:clusters-operator'}
rules:
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [get, create, patch]
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch]
- apiGroups: [example.com]
  resources: [remoteapps]
  verbs: [get, list, watch, patch]
- apiGroups: [example.com]
  resources: [remoteapps/finalizers]
  verbs: [update]
- apiGroups: [example.com]
  resources: [remoteapps/status]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: 'default:clusters-operator'}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: default:clusters-operator
subjects:
- {kind: ServiceAccount, name: clusters-operator, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: 'default:clusters-operator', namespace: default}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: 'default:clusters-operator', namespace: default}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: default:clusters-operator
subjects:
- {kind: ServiceAccount, name: clusters-operator, namespace: default}
