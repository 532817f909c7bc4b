"""What the API server makes of a built-in object when it decodes it: drop, respell and default.

The server's Go types decide which empty values last. One behind a pointer is stored, and any other is the same as
none. The tables name a field by the end of its path, which starts with the kind and has no indexes. The longest
match counts. `tests/kinds/test_stored.py` checks them against the server.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from reconcilekit._diff.compare import stored_scalar
from reconcilekit._objects.paths import Obj, Path, dig, maps_in

_T = TypeVar("_T")


def _fields(names: str, but: str = "") -> dict[str, bool]:
    return dict.fromkeys(names.split(), True) | dict.fromkeys(but.split(), False)


# Go maps, whose keys are the user's. An empty one is dropped, and an empty value in one is kept.
_MAPS = _fields(
    """annotations labels matchLabels data binaryData stringData limits requests hard spec.capacity spec.overhead
    podFixed limits.default defaultRequest limits.max limits.min maxLimitRequestRatio options volumeAttributes
    nodeSelector Service.spec.selector ReplicationController.spec.selector StorageClass.parameters
    VolumeAttributesClass.parameters inlineVolumeSpec.capacity deprecatedTopology extra attributes counters
    devices.capacity""",
    but="ResourceSlice.spec.nodeSelector devices.nodeSelector",
)
# Structs that are always there, whether stated or not. Any other struct is behind a pointer.
_ALWAYS_THERE = _fields(
    """metadata spec template jobTemplate strategy updateStrategy resources spec.podSelector podAffinityTerm
    backend preference service.port spec.source spec.devices volumeClaimTemplates.status webhooks.clientConfig""",
    but="template.spec.resources Pod.spec.resources",
)
_TEXT_POINTERS = _fields(
    """appProtocol cachingMode completionMode deprecationWarning endpointsNamespace extendedResourceName
    failurePolicy fsGroupChangePolicy fsGroupPolicy gmsaCredentialSpec gmsaCredentialSpecName holderIdentity
    hostnameOverride ingressClassName initiatorName internalTrafficPolicy ipFamilyPolicy labelSelectorPath
    loadBalancerClass localhostProfile managedBy matchPolicy mountPropagation nodeAffinityPolicy nodeTaintsPolicy
    parameterNotFoundAction podReplacementPolicy preemptionPolicy preferredHolder procMount reclaimPolicy
    recursiveReadOnly resourceClaimName resourceClaimTemplateName runAsUserName runtimeClassName
    seLinuxChangePolicy secretNamespace selectPolicy sideEffects stopSignal supplementalGroupsPolicy timeZone
    trafficDistribution unhealthyPodEvictionPolicy url volumeAttributesClassName volumeBindingMode volumeMode zone
    spec.storageClassName dataSource.apiGroup dataSourceRef.apiGroup dataSourceRef.namespace parameters.apiGroup
    parameters.namespace parameters.scope resource.apiGroup onExitCodes.containerName azureDisk.fsType
    azureDisk.kind csi.fsType local.fsType endpoints.hostname endpoints.nodeName addresses.nodeName
    notReadyAddresses.nodeName clusterTrustBundle.name clusterTrustBundle.signerName EndpointSlice.ports.name
    service.path grpc.service hostPath.type options.value containers.restartPolicy initContainers.restartPolicy
    ephemeralContainers.restartPolicy pathType succeededIndexes""",
    but="PersistentVolume.spec.storageClassName PersistentVolume.spec.csi.fsType",
)
# Numbers and flags that are not behind a pointer.
_PLAIN_NUMBERS = _fields(
    """failureThreshold periodSeconds successThreshold timeoutSeconds initialDelaySeconds targetPort containerPort
    hostPort nodePort healthCheckNodePort hostIPC hostNetwork hostPID stdin stdinOnce tty readOnly minReadySeconds
    paused publishNotReadyAddresses globalDefault preserveUnknownFields deprecated insecureSkipTLSVerify
    unschedulable clusterScope chapAuthDiscovery chapAuthSession sslEnabled port.number iscsi.lun sleep.seconds
    awsElasticBlockStore.partition gcePersistentDisk.partition additionalPrinterColumns.priority weight maxSkew
    httpGet.port tcpSocket.port grpc.port ordinals.start""",
    but="webhooks.timeoutSeconds azureDisk.readOnly volumes.csi.readOnly",
)

# In a CRD's schema, a property may have any name.
_SCHEMA = "openAPIV3Schema"
_SCHEMA_MAPS = frozenset({"properties", "patternProperties", "definitions", "dependencies"})
_SCHEMA_JSON = frozenset({"default", "example", "enum"})
_SCHEMA_FLAGS = frozenset(
    {"nullable", "uniqueItems", "exclusiveMaximum", "exclusiveMinimum"}
    | {"x-kubernetes-embedded-resource", "x-kubernetes-int-or-string"}
)


def is_unset(kind: str, path: Path, value: Any) -> bool:
    """Whether the server takes this value of a field as no value."""
    if value or not path or not isinstance(path[-1], str):
        return False
    if _SCHEMA in path:
        return _is_unset_in_schema(path[path.index(_SCHEMA) + 1 :], value)
    if _is_in_map(kind, path) or _is_raw_json(kind, path):
        return False
    if isinstance(value, dict):
        return bool(_look_up(_MAPS, kind, path) or _look_up(_ALWAYS_THERE, kind, path))
    if isinstance(value, str):
        return not _look_up(_TEXT_POINTERS, kind, path)
    return value is None or isinstance(value, list) or bool(_look_up(_PLAIN_NUMBERS, kind, path))


def _is_in_map(kind: str, path: Path) -> bool:
    return len(path) > 1 and isinstance(path[-2], str) and bool(_look_up(_MAPS, kind, path[:-1]))


def _is_raw_json(kind: str, path: Path) -> bool:
    return "opaque" in path[:-1] or (kind, path[0]) == ("ControllerRevision", "data")


def _is_unset_in_schema(path: Path, value: Any) -> bool:
    keyword, segments = None, iter(path)
    for keyword in segments:
        if keyword in _SCHEMA_JSON:
            return value is None or (path[-1], value) == ("enum", [])
        if keyword in _SCHEMA_MAPS and next(segments, None) is not None:
            keyword = None  # a property's own schema
    if isinstance(value, dict):
        return keyword in _SCHEMA_MAPS
    return not isinstance(value, int | float) or keyword in _SCHEMA_FLAGS


def _look_up(table: Mapping[str, _T], kind: str, path: Path) -> _T | None:
    names = [kind, *(segment for segment in path if isinstance(segment, str))]
    for length in (4, 3, 2, 1):
        if (found := table.get(".".join(names[-length:]))) is not None:
            return found
    return None


def as_stored(kind: str, value: Any, path: Path = ()) -> Any:
    """A copy of an object, or of its part at `path`. Two that the server would store alike come out equal."""
    if isinstance(value, list):
        return [as_stored(kind, item, (*path, index)) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        if value is None and _SCHEMA not in path and _is_in_map(kind, path):
            return ""
        return stored_scalar(value, path)
    stored = {}
    for key, item in value.items():
        item = as_stored(kind, item, (*path, key))
        if not is_unset(kind, (*path, key), item):
            stored[key] = item
    if _SCHEMA in path or not path or _is_raw_json(kind, path):
        return stored
    defaults = _look_up(_DEFAULTS, kind, path) or {}
    for key, default in (defaults(stored) if callable(defaults) else defaults).items():
        if key not in stored:
            stored[key] = as_stored(kind, default, (*path, key))
    if (kind, path) == ("Pod", ("spec",)):
        _default_for_pod_only(stored)
    return stored


def _pod_spec(spec: Obj) -> Obj:
    if account := spec.get("serviceAccountName") or spec.get("serviceAccount"):
        spec["serviceAccountName"] = spec["serviceAccount"] = account  # the name overwrites its old alias
    return {
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "securityContext": {},
        "terminationGracePeriodSeconds": 30,
    }


def _default_for_pod_only(spec: Obj) -> None:
    """A pod template does not get these."""
    spec.setdefault("enableServiceLinks", True)
    for container in (*maps_in(spec.get("initContainers")), *maps_in(spec.get("containers"))):
        limits, requests = (dig(container, "resources", name) or {} for name in ("limits", "requests"))
        if limits and isinstance(limits, dict) and isinstance(requests, dict):
            container["resources"]["requests"] = limits | requests
        for port in maps_in(container.get("ports")) if spec.get("hostNetwork") else ():
            port.setdefault("hostPort", port.get("containerPort"))


def _container(container: Obj) -> Obj:
    return {
        "imagePullPolicy": _pull_policy(container.get("image")),
        "resources": {},
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
    }


def _image_volume(source: Obj) -> Obj:
    return {"pullPolicy": _pull_policy(source["reference"])} if "reference" in source else {}


def _pull_policy(image: Any) -> str:
    name, _, digest = str(image or "").partition("@")
    tag = name.rpartition("/")[2].partition(":")[2]
    return "Always" if name and (tag == "latest" or not (tag or digest)) else "IfNotPresent"


def _strategy(strategy: Obj) -> Obj:
    is_rolling = strategy.get("type", "RollingUpdate") == "RollingUpdate"
    return {"type": "RollingUpdate", "rollingUpdate": {}} if is_rolling else {}


def _subject(subject: Obj) -> Obj:
    return {"apiGroup": _RBAC} if subject.get("kind") in ("User", "Group") else {}


_RBAC = "rbac.authorization.k8s.io"
_PROBE = {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}
# These never decide a write. A default that is missing here makes a plan warn of a rollout that does not come,
# or a seal break where it could have held.
_DEFAULTS: dict[str, Obj | Callable[[Obj], Obj]] = {
    **dict.fromkeys(("template.spec", "Pod.spec"), _pod_spec),
    **dict.fromkeys(("containers", "initContainers", "ephemeralContainers"), _container),
    **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe"), _PROBE),
    "ports": {"protocol": "TCP"},
    "httpGet": {"path": "/", "scheme": "HTTP"},
    "grpc": {"service": ""},
    "fieldRef": {"apiVersion": "v1"},
    "fileKeyRef": {"optional": False},
    "resourceFieldRef": {"divisor": "0"},
    "volumes": lambda volume: {"emptyDir": {}} if volume.keys() <= {"name"} else {},
    **{
        f"volumes.{name}": {"defaultMode": 0o644}
        for name in ("configMap", "secret", "downwardAPI", "projected")
    },
    "volumes.image": _image_volume,
    "serviceAccountToken": {"expirationSeconds": 3600},
    "hostPath": {"type": ""},
    "iscsi": {"iscsiInterface": "default"},
    "rbd": {"pool": "rbd", "user": "admin", "keyring": "/etc/ceph/keyring"},
    "azureDisk": {"cachingMode": "ReadWrite", "fsType": "ext4", "kind": "Shared", "readOnly": False},
    "scaleIO": {"storageMode": "ThinProvisioned", "fsType": "xfs"},
    **{
        f"{claim}.spec": {"volumeMode": "Filesystem"}
        for claim in ("volumeClaimTemplate", "volumeClaimTemplates", "PersistentVolumeClaim")
    },
    "volumeClaimTemplate": {"spec": {}},
    "volumeClaimTemplates": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": {}, "status": {}},
    "volumeClaimTemplates.status": {"phase": "Pending"},
    "Deployment.spec": {
        "replicas": 1,
        "revisionHistoryLimit": 10,
        "progressDeadlineSeconds": 600,
        "strategy": {},
        "template": {},
    },
    "DaemonSet.spec": {"revisionHistoryLimit": 10, "updateStrategy": {}, "template": {}},
    "StatefulSet.spec": {
        "replicas": 1,
        "revisionHistoryLimit": 10,
        "podManagementPolicy": "OrderedReady",
        "persistentVolumeClaimRetentionPolicy": {},
        "updateStrategy": {},
        "template": {},
    },
    "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"},
    **dict.fromkeys(("Deployment.spec.strategy", "updateStrategy"), _strategy),
    "Deployment.spec.strategy.rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"},
    "DaemonSet.spec.updateStrategy.rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1},
    "StatefulSet.spec.updateStrategy.rollingUpdate": {"partition": 0},
    "CronJob.spec": {
        "concurrencyPolicy": "Allow",
        "suspend": False,
        "successfulJobsHistoryLimit": 3,
        "failedJobsHistoryLimit": 1,
        "jobTemplate": {},
    },
    "template": {"spec": {}},
    "jobTemplate": {"spec": {}},
    "jobTemplate.spec": {"template": {}},
    "onPodConditions": {"status": "True"},
    "Service.spec.ports": lambda port: {"protocol": "TCP", "targetPort": port.get("port")},
    "subjects": _subject,
    "roleRef": {"apiGroup": _RBAC},
}
