"""Changing a pod template where it is written, and not where it is copied to."""

from collections.abc import Callable
from typing import Any

from reconcilekit._diff.compare import identical
from reconcilekit._kinds.table import BUILT_IN_KINDS
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ObjectRef, controller_of, group_of
from reconcilekit._objects.paths import Obj, dig, lookup, maps_in, parse_path
from reconcilekit._objects.plain import to_plain
from reconcilekit.admission._review import admitted


def template_owner(obj: Any) -> ObjectRef | None:
    """The controller that made this object from a template of its own, and expects to recognise it.

    If there is one, change that and leave this alone. Anyone can write an owner reference, so never skip
    a security check because of it. A reference has no namespace: the result has the child's.
    """
    return _owner_of(admitted(obj))


def change_template(
    obj: Any, change: Callable[[dict[str, Any]], Any], *, old: Any = None, path: str | None = None
) -> dict[str, Any]:
    """A copy of `obj` whose pod template `change` has edited in place, unless a controller owns it.

    A Pod is its own template. An object that has none comes back as it is.

    old: the object before an UPDATE. An update that leaves the template alone is then left alone too:
         it would roll the pods, or be refused because a Job's template is immutable.
    path: where a custom kind keeps its template, if not at `spec.template`.
    """
    copy = admitted(obj)
    previous = None if old is None else admitted(old, "old")
    place = BUILT_IN_KINDS.of_object(copy).pod
    place = parse_path(path) if path else ("spec", "template") if place is None else place
    template = lookup(copy, place)
    if _owner_of(copy) or not isinstance(dig(template, "spec"), dict):
        return copy
    if previous is not None:
        compared = place or ("spec",)  # a Pod's metadata changes with every update
        if identical(lookup(previous, compared), lookup(copy, compared)):
            return copy
    returned = change(template)
    if returned is not None and returned is not template:
        raise InputError("change: must edit the template in place, and return nothing")
    changed: Obj = to_plain(copy)
    return changed


def _owner_of(obj: Obj) -> ObjectRef | None:
    references = maps_in(dig(obj, "metadata", "ownerReferences"))
    owner = controller_of({"metadata": {"ownerReferences": references}})
    if owner is None:
        return None
    api_version, kind, name = (str(owner.get(field) or "") for field in ("apiVersion", "kind", "name"))
    return ObjectRef(group_of(api_version), kind, dig(obj, "metadata", "namespace") or "", name)
