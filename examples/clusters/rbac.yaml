apiVersion: v1
kind: ServiceAccount
metadata:
  name: clusters-operator
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: clusters-operator
rules:
  # The owners. The finalizer needs patch.
  - {apiGroups: [example.com], resources: [remoteapps], verbs: [get, list, watch, patch]}
  - {apiGroups: [example.com], resources: [remoteapps/status], verbs: [patch]}
  # For owner references, on clusters that run OwnerReferencesPermissionEnforcement.
  - {apiGroups: [example.com], resources: [remoteapps/finalizers], verbs: [update]}
  # The kubeconfigs. In its own cluster, each needs get, list, create, patch and delete
  # on configmaps and deployments, in the RemoteApp's spec.namespace.
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  # The anchor, and the ConfigMap that records its kind.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [""], resources: [events], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: clusters-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: clusters-operator}
subjects:
  - {kind: ServiceAccount, name: clusters-operator, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: clusters-operator
  namespace: default
rules:
  # The Lease. Kubernetes cannot limit create to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [clusters-operator], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: clusters-operator
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: clusters-operator}
subjects:
  - {kind: ServiceAccount, name: clusters-operator, namespace: default}
