"""Patches that turn one object into another, exactly. Unlike a diff, they overlook nothing."""

from collections.abc import Iterator
from typing import Any

from reconcilekit._diff.compare import identical
from reconcilekit._objects.paths import Obj
from reconcilekit.admission._admitted import admitted


def json_patch(before: Any, after: Any, pointer: str = "") -> Iterator[Obj]:
    """The operations of RFC 6902."""
    if identical(before, after):
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in sorted(before.keys() | after.keys()):
            inner = f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in after:
                yield {"op": "remove", "path": inner}
            elif key not in before:
                yield {"op": "add", "path": inner, "value": after[key]}
            else:
                yield from json_patch(before[key], after[key], inner)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from json_patch(pair[0], pair[1], f"{pointer}/{index}")
    else:
        yield {"op": "replace", "path": pointer, "value": after}


def merge_patch(obj: Any, changed: Any) -> dict[str, Any]:
    """The JSON merge patch from an object to its changed copy, for kopf: `patch.update(merge_patch(...))`.

    In a merge patch None means "remove", so it cannot set a field to null.
    """
    return _merge_patch(admitted(obj), admitted(changed, "changed"))


def _merge_patch(before: Obj, after: Obj) -> Obj:
    patch: Obj = {key: None for key in before if key not in after}
    for key, value in after.items():
        if key not in before or not identical(before[key], value):
            are_maps = isinstance(before.get(key), dict) and isinstance(value, dict)
            patch[key] = _merge_patch(before[key], value) if are_maps else value
    return patch
