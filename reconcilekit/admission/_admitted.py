"""Reading an object that is on its way in."""

from typing import Any

from reconcilekit._objects.builtin_kinds import type_of_model
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.plain import to_plain


def admitted(given: Any, what: str = "object") -> Obj:
    """A private copy. It has not been validated yet, and with `generateName` it has no name."""
    obj = to_plain(given)
    if not isinstance(obj, dict):
        advice = ". A DELETE has only an old object" if given is None else ""
        raise InputError(f"{what}: expected a Kubernetes object, not {type(given).__name__}{advice}")
    if not isinstance(obj.get("metadata"), dict | None):
        raise InputError(f"{what}: metadata: must be a map")
    return {**type_of_model(type(given).__name__), **obj}
