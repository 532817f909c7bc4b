"""Reading an owner, and patching it without a resourceVersion."""

import hashlib
from collections.abc import Callable
from typing import Any

from reconcilekit._api.errors import is_failed_test, is_not_found
from reconcilekit._api.wire import CONFIG_MAPS, Resource
from reconcilekit._objects.errors import ApiError, InputError, StalePlanError
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.limits import shallow
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.plain import canonical
from reconcilekit._reconciler.engine import Engine
from reconcilekit._reconciler.reconciler import Reconciler, engine_of
from reconcilekit._sets.marks import OWNER_MARKS, readable_name
from reconcilekit._sets.switches import marks_switching_on

PAUSED_ANNOTATION = "reconcilekit/paused"
RELEASE_ANNOTATION = "reconcilekit/release"
PAUSED = f"paused by the annotation {PAUSED_ANNOTATION}"
# What changes when we, or anyone, merely report on an owner.
_BOOKKEEPING = ("resourceVersion", "generation", "managedFields", "finalizers")


class OvertakenError(StalePlanError):
    """A patch of the owner failed one of its tests."""


class OwnerGoneError(StalePlanError):
    """The owner was deleted, or another object has taken its name."""


def digest(value: Any) -> bytes:
    return hashlib.sha256(canonical(value)).digest()[:16]


def spec_digest(owner: Obj) -> bytes:
    return digest({key: value for key, value in owner.items() if key not in ("metadata", "status")})


def input_digest(owner: Obj) -> bytes:
    """Of all that people state: the spec, labels and annotations, and the wish to delete."""
    metadata = _without(owner, OWNER_MARKS)["metadata"]
    return spec_digest(owner) + digest(
        {key: value for key, value in metadata.items() if key not in _BOOKKEEPING}
    )


def as_stated(owner: Obj) -> Obj:
    """Without the annotations that are between us and the owner. Copied into a pod template, they would roll pods."""
    return _without(owner, (*OWNER_MARKS, PAUSED_ANNOTATION, RELEASE_ANNOTATION))


def _without(owner: Obj, prefixes: tuple[str, ...]) -> Obj:
    metadata = dict(owner["metadata"])
    given = metadata.pop("annotations", None) or {}
    rest = {key: value for key, value in given.items() if not key.startswith(prefixes)}
    return owner | {"metadata": metadata | ({"annotations": rest} if rest else {})}


def as_offered(owner: Obj) -> Obj:
    """What the loop keeps of an owner: no managedFields, and nothing past the limit on nesting."""
    metadata = {key: value for key, value in owner["metadata"].items() if key != "managedFields"}
    return shallow(owner | {"metadata": metadata})


def check_whole(is_cut: bool) -> None:
    if is_cut:
        raise InputError("the owner is nested deeper than the limit of 250 levels")


def is_paused(owner: Obj) -> bool:
    return bool(marks_switching_on(owner, PAUSED_ANNOTATION))


def operation(op: str, path: tuple[str | int, ...], value: Any = None) -> Obj:
    """One step of a JSON patch. A test for None passes where the key is absent."""
    pointer = "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in path)
    return {"op": op, "path": pointer} | ({} if op == "remove" else {"value": value})


class OwnerClient:
    def __init__(self, reconciler: Reconciler) -> None:
        self._reconciler, self.manager = reconciler, reconciler.manager

    @property
    def engine(self) -> Engine:
        return engine_of(self._reconciler)

    def resource(self, owner: Obj) -> Resource:
        return self.engine.discovery.require(owner["apiVersion"], owner["kind"])

    def read(self, owner: Obj) -> Obj:
        live = self.engine.api.get(self.resource(owner), ref_of(owner))
        if live is None or live["metadata"]["uid"] != owner["metadata"]["uid"]:
            raise OwnerGoneError(f"{ref_of(owner)} was deleted or replaced")
        return live

    def note_ref(self, owner: Obj, purpose: str) -> ObjectRef:
        """A ConfigMap that holds what we keep about an owner and cannot put in its status."""
        metadata = owner["metadata"]
        suffix = f"{purpose}-{digest([self.manager, metadata['uid']]).hex()[:10]}"
        namespace = metadata.get("namespace") or self.engine.api.credentials.namespace
        return ObjectRef("", "ConfigMap", namespace, readable_name(metadata["name"], suffix))

    def write_note(self, owner: Obj, purpose: str, data: Obj) -> None:
        """It is deleted with the owner."""
        ref, reference = self.note_ref(owner, purpose), {key: owner[key] for key in ("apiVersion", "kind")}
        reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
        about = {"name": ref.name, "namespace": ref.namespace, "ownerReferences": [reference]}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": about, "data": data}
        self.engine.api.apply(CONFIG_MAPS, body, self.manager)

    def patch(
        self,
        live: Obj,
        steps: list[Obj],
        is_done: Callable[[Obj], bool],
        *,
        subresource: str = "",
        dry_run: bool = False,
    ) -> Obj:
        """The server applies the steps to the newest version, so writes to other fields are no conflict."""
        ref, resource = ref_of(live), self.resource(live)
        query = {"fieldManager": self.manager, "fieldValidation": "Ignore"}
        try:
            return self.engine.api.request(
                "PATCH",
                resource.path_of(ref, subresource),
                query | {"dryRun": "All" if dry_run else ""},
                [operation("test", ("metadata", "uid"), live["metadata"]["uid"]), *steps],
                content_type="application/json-patch+json",
            )
        except ApiError as error:
            if is_not_found(error):
                self.read(live)
                # The owner exists, so the 404 means that its CRD lost the status subresource.
                self.engine.discovery.forget(resource)
            if not is_failed_test(error):
                raise
        if is_done(current := self.read(live)):  # we sent it twice, because a reply was lost
            return current
        raise OvertakenError(f"{ref}: someone rearranged it as we wrote, so nothing was written")
