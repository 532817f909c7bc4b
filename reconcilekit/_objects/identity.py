"""What names an object."""

from typing import Any, NamedTuple

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.paths import Obj, maps_in
from reconcilekit._objects.pickling import pickled_by_public_name
from reconcilekit._objects.text import clip, inert


@pickled_by_public_name
class ObjectRef(NamedTuple):
    """An object's identity, which does not depend on its API version.

    `group` is "" for the core group, and `namespace` is "" for a cluster-scoped object.
    """

    group: str
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        name = f"{self.namespace}/{self.name}" if self.namespace else self.name
        return inert(f"{clip(self.kind, 100)} {clip(name, 320)}")


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def ref_of(obj: Obj) -> ObjectRef:
    """The identity of an object that is known to have one."""
    metadata = obj["metadata"]
    return ObjectRef(
        group_of(obj["apiVersion"]), obj["kind"], metadata.get("namespace") or "", metadata["name"]
    )


def checked_type(obj: Obj) -> tuple[str, str]:
    """The apiVersion and kind of an object from a caller."""
    api_version = obj.get("apiVersion")
    if api_version is None and "api_version" in obj:
        raise InputError("apiVersion: missing. Pass the model itself: its to_dict() has snake_case keys")
    check_text("kind", obj.get("kind"))
    check_text("apiVersion", api_version)
    if not _is_api_version(str(api_version)):
        raise InputError("apiVersion: must be a version, or a group and a version, such as apps/v1")
    return str(api_version), obj["kind"]


def checked_ref(obj: Obj) -> ObjectRef:
    """The identity of an object from a caller."""
    checked_type(obj)
    metadata = obj.get("metadata")
    if not isinstance(metadata, dict):
        raise InputError("metadata: missing" if metadata is None else "metadata: must be a map")
    if not metadata.get("name") and metadata.get("generateName"):
        raise InputError("metadata.name: missing. generateName would make a new object on every reconcile")
    check_name("metadata.name", metadata.get("name"))
    if metadata.get("namespace") not in (None, ""):
        check_name("metadata.namespace", metadata["namespace"])
    return ref_of(obj)


def check_text(field: str, value: Any) -> None:
    if value is None or value == "":
        raise InputError(f"{field}: missing")
    if not isinstance(value, str):
        raise not_text(field, value)


def check_name(field: str, value: Any) -> None:
    check_text(field, value)
    if not _is_path_segment(value):
        raise InputError(f"{field}: may not be '.' or '..', nor contain '/' or '%'")


def not_text(field: str, value: Any) -> InputError:
    """Names the type alone, because the value may be a secret."""
    if isinstance(value, int | float):
        found = "a boolean" if isinstance(value, bool) else "a number"
        return InputError(f"{field}: must be text, not {found}. Put it in quotes")
    return InputError(
        f"{field}: must be text, not a {'map' if isinstance(value, dict) else type(value).__name__}"
    )


def _is_api_version(text: str) -> bool:
    first, slash, version = text.partition("/")
    return _is_path_segment(first) and (not slash or _is_path_segment(version))


def _is_path_segment(name: str) -> bool:
    return name not in ("", ".", "..") and "/" not in name and "%" not in name


def is_going(obj: Obj) -> bool:
    """Whether an object is being deleted."""
    return bool(obj["metadata"].get("deletionTimestamp"))


def controller_of(obj: Obj) -> Obj | None:
    """The owner reference that is marked as the object's controller."""
    references = maps_in(obj["metadata"].get("ownerReferences"))
    return next((reference for reference in references if reference.get("controller")), None)
