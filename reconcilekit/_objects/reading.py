"""Taking objects from a caller: dicts, models and List kinds. With no server to ask, we know the built-in kinds."""

import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from types import TracebackType
from typing import Any, cast

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ObjectRef, checked_ref
from reconcilekit._objects.limits import MAX_DEPTH, MAX_OBJECTS, MAX_TOTAL_SIZE, MAX_TOTAL_VALUES
from reconcilekit._objects.models import declared_type, fields_of, is_model
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.plain import measured_copy, quick_snapshot, snapshot
from reconcilekit._objects.text import clip, inert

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


def type_of(model: Any) -> dict[str, str]:
    """What a model's class, or a base of it, says of its apiVersion and kind."""
    named = (type_of_model(cls.__name__) for cls in type(model).__mro__)
    return declared_type(model) or next(filter(None, named), {})


class Located(dict[str, Any]):
    """An object that remembers the file and line that it came from, for errors."""

    __slots__ = ("origin",)

    def __init__(self, obj: Mapping[str, Any], origin: str) -> None:
        super().__init__(obj)
        self.origin = origin


class Tally:
    """Holds the objects of one call to the limits on their number and total size."""

    def __init__(self) -> None:
        self._objects = self._values = self._size = 0

    def add(self, objects: int = 0, values: int = 0, size: int = 0) -> None:
        self._objects += objects
        self._values += values
        self._size += size
        if self._objects > MAX_OBJECTS:
            raise InputError(f"more objects than the limit of {MAX_OBJECTS:,}")
        if self._values > MAX_TOTAL_VALUES or self._size > MAX_TOTAL_SIZE:
            limit = f"{MAX_TOTAL_VALUES:,} values or {MAX_TOTAL_SIZE >> 20} MiB"
            raise InputError(f"the objects together are larger than the limit of {limit}")

    def take(self, given: Any) -> Any:
        """Count what a generator has just yielded. It may never end, so this cannot wait until it has."""
        self.add(objects=1, size=len(quick_snapshot(given) or snapshot(given) or b""))
        return given


class Source:
    """One of the caller's objects, not yet copied. In a `with` block, errors get to name it."""

    __slots__ = ("_extent", "_position", "_ref", "_tally", "given", "origin")

    def __init__(self, given: Obj, origin: str, position: int, tally: Tally | None = None) -> None:
        self._tally = tally
        self._extent: tuple[int, int] | None = None
        self.given = given
        self.origin = origin
        self._position = position
        self._ref: ObjectRef | None = None

    def ref(self) -> ObjectRef:
        if self._ref is None:
            with self:
                if type(self.given.get("metadata")) is not dict:
                    self.given = self.copy()
                self._ref = checked_ref(self.given)
        return self._ref

    def copy(self) -> Obj:
        copied, extent = measured_copy(self.given)
        self._count(extent)
        return cast(Obj, copied)

    def count_as(self, twin: "Source") -> None:
        """In place of a copy, because an equal object has been copied before."""
        with self:
            self._count(twin._extent)

    def _count(self, extent: tuple[int, int] | None) -> None:
        if self._tally is not None:  # objects that share a value are small until they are copied
            tally, self._tally, self._extent = self._tally, None, extent
            tally.add(0, *extent or ())

    @property
    def place(self) -> str:
        return self.origin or f"object {self._position}"

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if isinstance(error, InputError):
            kind, name = self.given.get("kind"), dig(self.given, "metadata", "name")
            known = " ".join(clip(part, 253) for part in (kind, name) if isinstance(part, str) and part)
            place = self.origin if isinstance(kind, str) and isinstance(name, str) else self.place
            error.args = (": ".join(filter(None, (place, inert(known), str(error)))),)


def as_list(objects: Any) -> list[Any]:
    """A single object counts as a list of one."""
    if type(objects) is list:
        return objects if set(map(type, objects)) <= {dict, Located} else list(map(_unmasked, objects))
    if isinstance(objects, Mapping) or is_model(objects):
        return [_unmasked(objects)]
    if isinstance(objects, str | bytes) or not isinstance(objects, Iterable):
        raise InputError(f"expected an iterable of objects, not {type(objects).__name__}")
    return list(map(Tally().take, map(_unmasked, with_returned(objects))))


def with_returned(objects: Iterable[Any]) -> Iterator[Any]:
    """What a generator yields, and then what it returns. A loop would drop that, and so we would prune it."""
    returned = yield from cast(Generator[Any, None, Any], objects)
    if returned is not None:
        try:
            listed = as_list(returned)
        except InputError as error:
            raise InputError(f"what the generator returned: {error}") from None
        yield from listed


def _unmasked(given: Any) -> Any:
    """A dynamic client's object passes for a dict, but has every key: `in` never ends on it. Make it a real one."""
    if is_model(given) and hasattr(type(given), "__getitem__") and not isinstance(given, Mapping):
        fields = fields_of(given)
        if fields and fields.keys() >= {"apiVersion", "kind", "metadata"}:
            return fields
    return given


def usable_copies(objects: Any) -> Iterator[Obj]:
    """Copies within the limits, up to the first unusable object. Whoever plans with them says what is wrong."""
    with suppress(InputError):
        yield from (source.copy() for source in sources(objects))


def sources(objects: Any) -> Iterator[Source]:
    """Each object in turn. Lists are opened, and None, an empty YAML document, is skipped."""
    tally = Tally()
    for position, given in enumerate(as_list(objects), 1):
        if type(given) is dict and "items" not in given:
            tally.add(objects=1)
            yield Source(given, "", position, tally)
        elif given is not None:
            origin = getattr(given, "origin", "") if type(given) is Located else ""
            yield from _open(given, origin, position, 0, tally)


def _open(
    given: Any, origin: str, position: int, depth: int, tally: Tally, **implied: Any
) -> Iterator[Source]:
    tally.add(objects=1)  # a List counts too: Lists that share their items can multiply without bound
    place = origin or f"object {position}"
    fields = fields_of(given)
    if fields is None:
        raise InputError(f"{place}: expected a Kubernetes object, not {type(given).__name__}")
    fields = {**implied, **type_of(given), **fields}
    kind, items = fields.get("kind"), fields.get("items")
    is_list = isinstance(kind, str) and kind.endswith("List") and (kind == "List" or "items" in fields)
    if not is_list:
        yield Source(fields, origin, position, tally)
        return
    if depth >= MAX_DEPTH or not isinstance(items, list | tuple | None):
        raise InputError(f"{place}: items: must be a list of objects that does not contain itself")
    # The items of a typed list, such as a PodList, carry no type of their own.
    implied = {} if kind == "List" else {"apiVersion": fields.get("apiVersion"), "kind": str(kind)[:-4]}
    for index, item in enumerate(items or ()):
        yield from _open(item, clip(f"{place} items[{index}]", 500), position, depth + 1, tally, **implied)


def only_source(given: Any, what: str = "object") -> Source:
    found = list(sources([given]))
    if len(found) != 1:
        raise InputError(f"{what}: expected one Kubernetes object, found {len(found)}")
    found[0].origin = found[0].origin or what
    return found[0]


def read_object(given: Any, what: str = "object") -> Obj:
    """A private, plain copy of exactly one object that has an identity."""
    with only_source(given, what) as source:
        obj = source.copy()
        checked_ref(obj)
    return obj


def repeated(ref: ObjectRef, first: Source, second: Source) -> InputError:
    return InputError(f"{ref} is given twice: as {first.place} and as {second.place}")
