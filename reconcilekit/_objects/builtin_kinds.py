"""The kinds that Kubernetes itself serves, for when there is no server to ask."""

import re

_KINDS_BY_GROUP = {
    "": "Binding ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim "
    "Pod PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount",
    "admissionregistration.k8s.io": "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding "
    "MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding "
    "ValidatingWebhookConfiguration",
    "apiextensions.k8s.io": "CustomResourceDefinition",
    "apiregistration.k8s.io": "APIService",
    "apps": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "autoscaling": "HorizontalPodAutoscaler",
    "batch": "CronJob Job",
    "certificates.k8s.io": "CertificateSigningRequest ClusterTrustBundle",
    "coordination.k8s.io": "Lease LeaseCandidate",
    "discovery.k8s.io": "EndpointSlice",
    "events.k8s.io": "",
    "flowcontrol.apiserver.k8s.io": "FlowSchema PriorityLevelConfiguration",
    "networking.k8s.io": "IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR",
    "node.k8s.io": "RuntimeClass",
    "policy": "PodDisruptionBudget",
    "rbac.authorization.k8s.io": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "resource.k8s.io": "DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice",
    "scheduling.k8s.io": "PriorityClass",
    "storage.k8s.io": "CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment "
    "VolumeAttributesClass",
}
BUILT_IN_GROUPS = frozenset(_KINDS_BY_GROUP)
_GROUP_BY_KIND = {kind: group for group, kinds in _KINDS_BY_GROUP.items() for kind in kinds.split()}
_CLUSTER_SCOPED_KINDS = (
    "APIService CertificateSigningRequest ClusterRole ClusterRoleBinding ClusterTrustBundle CSIDriver CSINode "
    "CustomResourceDefinition DeviceClass FlowSchema IngressClass IPAddress MutatingAdmissionPolicy "
    "MutatingAdmissionPolicyBinding MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass "
    "PriorityLevelConfiguration ResourceSlice RuntimeClass ServiceCIDR StorageClass ValidatingAdmissionPolicy "
    "ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration VolumeAttachment VolumeAttributesClass"
)
CLUSTER_SCOPED = frozenset((_GROUP_BY_KIND[kind], kind) for kind in _CLUSTER_SCOPED_KINDS.split())
_MODEL_NAME = re.compile(r"(Core|Events)?V(\d+(?:(?:alpha|beta)\d+)?)([A-Z]\w*)")


def type_of_model(class_name: str) -> dict[str, str]:
    """The apiVersion and kind that a name such as V1Deployment stands for. Empty if unknown."""
    match = _MODEL_NAME.fullmatch(class_name)
    if match is None or (group := _GROUP_BY_KIND.get(match[3].removesuffix("List"))) is None:
        return {}
    if match[1] == "Events":
        group = "events.k8s.io"
    return {"apiVersion": f"{group}/v{match[2]}".lstrip("/"), "kind": match[3]}
