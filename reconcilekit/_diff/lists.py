"""Telling which items of two lists are the same item."""

from collections.abc import Sequence
from typing import Any

from reconcilekit._objects.paths import KEY_DEFAULTS, ItemKey, Path

Fields = tuple[str, ...]

# Lists that Kubernetes merges item by item. With a cluster, managedFields says so instead.
_MERGE_KEYS: dict[object, Fields] = {
    **dict.fromkeys(("containers", "initContainers", "ephemeralContainers", "env", "volumes"), ("name",)),
    **dict.fromkeys(("imagePullSecrets", "secrets", "webhooks", "matchConditions"), ("name",)),
    **dict.fromkeys(("schedulingGates", "resourceClaims"), ("name",)),
    "volumeMounts": ("mountPath",),
    "volumeDevices": ("devicePath",),
    "hostAliases": ("ip",),
    "ownerReferences": ("uid",),
    "conditions": ("type",),
    "topologySpreadConstraints": ("topologyKey", "whenUnsatisfiable"),
}
_KEY_TYPES = (str, int, float, bool)


def merge_key(path: Path, *lists: Sequence[Any]) -> Fields | None:
    """The key of a well-known list to which others may add items."""
    fields = _MERGE_KEYS.get(path[-1]) if path else None
    if path[-1:] == ("ports",):
        fields = ("port" if path == ("spec", "ports") else "containerPort", "protocol")
    return fields if fields and _identifies(fields, lists) else None


def display_key(path: Path, *lists: Sequence[Any]) -> Fields | None:
    """Any key that tells the items apart, so that a diff can name them."""
    return merge_key(path, *lists) or (("name",) if _identifies(("name",), lists) else None)


def _identifies(fields: Fields, lists: Sequence[Sequence[Any]]) -> bool:
    for items in lists:
        columns = [_column(items, field) for field in fields]
        if any(None in column for column in columns) or len(set(_keys(columns))) < len(items):
            return False
    return True


def _column(items: Sequence[Any], field: str) -> list[Any]:
    """None stands for a key field that an item leaves out."""
    default = KEY_DEFAULTS.get(field)
    values = [item.get(field, default) if hasattr(item, "get") else None for item in items]
    return [value if type(value) in _KEY_TYPES else None for value in values]


def _keys(columns: list[list[Any]]) -> list[Any]:
    """A key of one field is the bare value: tuples would slow long lists by garbage collection."""
    return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


def key_values(item: Any, fields: Fields) -> tuple[Any, ...]:
    return tuple([_column((item,), field)[0] for field in fields])


def item_key(item: Any, fields: Fields) -> ItemKey:
    return tuple(pair for pair in zip(fields, key_values(item, fields), strict=True) if pair[1] is not None)


def pair_items(wanted: Sequence[Any], present: Sequence[Any], fields: Fields) -> list[int | None]:
    """For each wanted item, the index of its counterpart. No fields means a set of scalars."""
    if not fields:
        indexes = {item: index for index, item in enumerate(present) if isinstance(item, _KEY_TYPES)}
        return [indexes.pop(item, None) if isinstance(item, _KEY_TYPES) else None for item in wanted]
    free = {key: index for index, key in enumerate(_keys([_column(present, field) for field in fields]))}
    keys = _keys([_column(wanted, field) for field in fields])
    pairs = [free.pop(key, None) for key in keys]
    if len(fields) == 1:
        # With its only key field left to a default, an item can only be the one that nothing else claims.
        unclaimed = iter(free.values())
        return [
            next(unclaimed, None) if key is None and match is None else match
            for key, match in zip(keys, pairs, strict=True)
        ]
    # A custom resource may leave a key field to its schema's default.
    by_stated: dict[tuple[bool, ...], dict[tuple[Any, ...], tuple[Any, ...]]] = {}
    for position, key in enumerate(keys):
        if pairs[position] is None and None in key:
            stated = tuple(value is not None for value in key)
            if stated not in by_stated:
                by_stated[stated] = {_masked(other, stated): other for other in reversed(free)}
            pairs[position] = free.pop(by_stated[stated].get(key, ()), None)
    return pairs


def _masked(key: tuple[Any, ...], stated: tuple[bool, ...]) -> tuple[Any, ...]:
    return tuple(value if keep else None for value, keep in zip(key, stated, strict=True))


def in_order(pairs: Sequence[int | None]) -> bool:
    """Whether the paired items keep their order. What stands between them does not count."""
    found = [index for index in pairs if index is not None]
    return found == sorted(found)
