apiVersion: v1
kind: ServiceAccount
metadata:
  name: replicator
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: replicator
rules:
  # The owners. The finalizer needs patch.
  - {apiGroups: [example.com], resources: [replications], verbs: [get, list, watch, patch]}
  - {apiGroups: [example.com], resources: [replications/status], verbs: [patch]}
  # For owner references, on clusters that run OwnerReferencesPermissionEnforcement.
  - {apiGroups: [example.com], resources: [replications/finalizers], verbs: [update]}
  # What the selector picks from.
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  # The Secret, its copies, and the ConfigMap that records where they are.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [""], resources: [events], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: replicator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: replicator}
subjects:
  - {kind: ServiceAccount, name: replicator, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: replicator
  namespace: default
rules:
  # The Lease. Kubernetes cannot limit create to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [replicator], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: replicator
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: replicator}
subjects:
  - {kind: ServiceAccount, name: replicator, namespace: default}
