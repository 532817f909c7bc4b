apiVersion: v1
kind: ServiceAccount
metadata:
  name: database-operator
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: database-operator
rules:
  # The owners. The finalizer needs patch.
  - {apiGroups: [example.com], resources: [databases], verbs: [get, list, watch, patch]}
  - {apiGroups: [example.com], resources: [databases/status], verbs: [patch]}
  # For owner references, on clusters that run OwnerReferencesPermissionEnforcement.
  - {apiGroups: [example.com], resources: [databases/finalizers], verbs: [update]}
  # The logins, the children, the backup, and the ConfigMaps that record their kinds.
  - apiGroups: [""]
    resources: [configmaps, secrets, services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [""], resources: [events], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: database-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: database-operator}
subjects:
  - {kind: ServiceAccount, name: database-operator, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: database-operator
  namespace: default
rules:
  # The Lease. Kubernetes cannot limit create to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [database-operator], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: database-operator
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: database-operator}
subjects:
  - {kind: ServiceAccount, name: database-operator, namespace: default}
