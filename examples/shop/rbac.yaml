apiVersion: v1
kind: ServiceAccount
metadata:
  name: shop-operator
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: shop-operator
rules:
  # The owners. A finalizer would also need patch on shops; these children need none.
  - {apiGroups: [example.com], resources: [shops], verbs: [get, list, watch]}
  - {apiGroups: [example.com], resources: [shops/status], verbs: [patch]}
  # For owner references, on clusters that run OwnerReferencesPermissionEnforcement.
  - {apiGroups: [example.com], resources: [shops/finalizers], verbs: [update]}
  # The children, and the ConfigMap that records their kinds.
  - apiGroups: [""]
    resources: [configmaps, secrets, services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [""], resources: [events], verbs: [get, create, patch]}
  # kopf's own needs.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [kopf.dev], resources: [clusterkopfpeerings, kopfpeerings], verbs: [get, list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: shop-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: shop-operator}
subjects:
  - {kind: ServiceAccount, name: shop-operator, namespace: default}
