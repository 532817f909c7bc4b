# The roles cover what the samples show. They do not cover branches that no sample takes, effects, or kinds
# that an earlier release made. For those, add a sample, or a role with their rules.
apiVersion: v1
kind: ServiceAccount
metadata: {name: shop-operator, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: 'default:shop-operator'}
rules:
- apiGroups: [""]
  resources: [configmaps, secrets, services]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [get, list, create, patch]
- apiGroups: [""]
  resources: [namespaces, pods]
  verbs: [list, watch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [statefulsets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [example.com]
  resources: [shops]
  verbs: [get, list, watch]
- apiGroups: [example.com]
  resources: [shops/finalizers]
  verbs: [update]
- apiGroups: [example.com]
  resources: [shops/status]
  verbs: [patch]
- apiGroups: [kopf.dev]
  resources: [clusterkopfpeerings]
  verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: 'default:shop-operator'}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: default:shop-operator
subjects:
- {kind: ServiceAccount, name: shop-operator, namespace: default}
