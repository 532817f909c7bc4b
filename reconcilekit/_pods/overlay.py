"""Strategic merge, as the API server does it to a pod template."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from reconcilekit._diff.edits import find_edits
from reconcilekit._diff.lists import item_key, merge_key
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.paths import Obj, Path, format_path, parse_path, remove
from reconcilekit._objects.plain import clone
from reconcilekit._objects.text import clip
from reconcilekit._pods.mutations import containers_of, listed
from reconcilekit._pods.source import check_shape

_PATCH, _RETAIN = "$patch", "$retainKeys"
_PARTS = ("metadata", "spec")


def overlaid(pod: Obj, overlay: Obj, allow: Iterable[str] | None) -> Obj:
    for name in overlay.keys() - {*_PARTS, "apiVersion", "kind"}:
        raise _error((name,), "a pod template has only metadata and spec")
    patch = {name: overlay[name] for name in _PARTS if overlay.get(name) is not None}
    merged: Obj = _merge(clone(pod), patch, ())
    check_shape(merged)
    before = containers_of(pod)
    names = [container.get("name") for container in before]
    for container in containers_of(merged):
        if not container.get("image") and container not in before:
            is_known = container.get("name") in names
            problem = (
                "is left with no image, or is in the wrong list" if is_known else "is new, and has no image"
            )
            raise InputError(
                f"overlay: the container {listed([container])} {problem}. The template has: {listed(before)}"
            )
    if allow is not None:
        _check_allowed(pod, merged, [allow] if isinstance(allow, str) else list(allow))
    return merged


def _merge(base: Any, patch: Any, path: Path) -> Any:
    if isinstance(patch, dict):
        return _merge_map(base, patch, path)
    if not isinstance(patch, list):
        return patch
    base = base if isinstance(base, list) else []
    if path[-2:] == ("metadata", "finalizers"):
        if not all(isinstance(name, str) for name in (*base, *patch)):
            raise _error(path, "must be a list of texts")
        return _in_server_order(base, patch)
    if fields := merge_key(path):
        return _merge_items(base, patch, fields[0], path)  # a strategic merge key has one field
    return [_merge(None, item, (*path, index)) for index, item in enumerate(patch)]


def _merge_map(base: Any, patch: Obj, path: Path) -> Obj | None:
    directive = _directive(patch, path)
    if directive == "delete":
        return {} if isinstance(base, dict) else None
    merged: Obj = base if isinstance(base, dict) and directive != "replace" else {}
    if _RETAIN in patch:
        retained = patch[_RETAIN]
        stated = [name for name, value in patch.items() if value is not None and not name.startswith("$")]
        if not isinstance(retained, list) or any(name not in retained for name in stated):
            raise _error((*path, _RETAIN), "must be a list that names every field beside it")
        merged = {name: value for name, value in merged.items() if name in retained}
    for name, value in patch.items():
        if name in (_PATCH, _RETAIN):
            continue
        if name.startswith("$"):
            raise _error((*path, name), f"the only directives are {_PATCH} and {_RETAIN}")
        merged[name] = _merge(merged.get(name), value, (*path, name))
        if merged[name] is None:
            del merged[name]
    return merged


def _merge_items(base: list[Any], patch: list[Any], key: str, path: Path) -> list[Any]:
    changes = []
    for index, item in enumerate(patch):
        directive = _directive(item, (*path, index)) if isinstance(item, dict) else None
        if directive == "replace":
            base = []
        elif _key_of(item, key) is None:
            raise _error((*path, index), f"must be a map with a {key}, by which the list is merged")
        elif directive == "delete":
            base = [other for other in base if _key_of(other, key) != item[key]]
        else:
            changes.append(item)
    # A key may repeat, as a port does for TCP and UDP. A change goes to the first item that has it.
    groups: dict[Any, list[Any]] = {}
    for item in base:
        groups.setdefault(_key_of(item, key), []).append(item)
    order = _in_server_order(list(groups), [item[key] for item in changes])
    is_fresh = not base
    for item in changes:
        place, group = (*path, item_key(item, (key,))), groups.setdefault(item[key], [])
        if is_fresh or not group:
            group.append(_merge_map(None, item, place))
        else:
            group[0] = _merge_map(group[0], item, place)
    return [item for name in order for item in groups[name]]


def _in_server_order(present: list[Any], patched: list[Any]) -> list[Any]:
    """The patch's items keep its order. Another item goes before one of them only if it stood before it."""
    position = {name: index for index, name in enumerate(present)}
    named = dict.fromkeys(patched)
    others = deque(name for name in position if name not in named)
    order = []
    for name in named:
        while others and position[others[0]] < position.get(name, -1):
            order.append(others.popleft())
        order.append(name)
    return [*order, *others]


def _key_of(item: Any, key: str) -> Any:
    value = item.get(key) if isinstance(item, dict) else None
    return value if isinstance(value, str | int) else None


def _directive(patch: Obj, path: Path) -> str | None:
    directive: str | None = patch.get(_PATCH)
    if directive not in (None, "replace", "delete"):
        raise _error((*path, _PATCH), "must be replace or delete")
    return directive


def _check_allowed(before: Obj, after: Obj, allow: list[str]) -> None:
    """Judge the result, not the overlay: a directive can remove what it does not name."""
    before, after = clone(before), clone(after)
    for path in map(parse_path, allow):
        remove(before, path)
        remove(after, path)
    for edit in find_edits(_without_empty(before), _without_empty(after)):
        if edit.reorder and edit.path == ("spec", "containers"):
            continue  # containers start together, and an overlay that names two may swap them
        allowed = clip(", ".join(allow), 500) or "nothing"
        hint = (
            ". Every item of a list is written [*]"
            if allow and "[" not in allowed and "[" in format_path(edit.path)
            else ""
        )
        raise _error(edit.path, f"may not be changed. Allowed: {allowed}{hint}")


def _without_empty(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_empty(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {name: _without_empty(item) for name, item in value.items()}
    # An empty selector matches everything, so it must not count as absent.
    return {
        name: item
        for name, item in kept.items()
        if item not in (None, {}, []) or name in ("labelSelector", "namespaceSelector")
    }


def _error(path: Path, problem: str) -> InputError:
    return InputError(f"overlay: {clip(format_path(path), 300)}: {problem}")
