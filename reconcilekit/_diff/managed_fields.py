"""Reading managedFields: who owns which field.

In a field set, `f:name` is a field, `k:{...}` an item of a keyed list, `v:...` an item of a set and `.`
the parent itself. A node without children is owned whole.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import orjson

from reconcilekit._diff.lists import Fields, item_key, pair_items
from reconcilekit._objects.paths import Obj

FieldSet = dict[str, Any]
Members = set[tuple[str, ...]]


def entries_of(live: Obj) -> list[Obj]:
    entries: list[Obj] = live["metadata"].get("managedFields") or []
    return entries


def fields_of(entry: Obj) -> FieldSet:
    return entry.get("fieldsV1") or {}


def is_our_apply(entry: Obj, manager: str | None) -> bool:
    return (
        entry.get("manager") == manager and entry.get("operation") == "Apply" and not entry.get("subresource")
    )


class FieldOwners:
    """The owners of one place in an object: our field set there, and every other manager's."""

    __slots__ = ("key", "others", "ours")

    def __init__(self, ours: FieldSet | None, others: Sequence[tuple[str, FieldSet]], key: str = "") -> None:
        self.key = key
        self.ours = ours
        self.others = others

    @classmethod
    def of(cls, live: Obj, manager: str | None) -> "FieldOwners":
        ours, others = None, []
        for entry in entries_of(live):
            if not fields_of(entry):
                continue
            if is_our_apply(entry, manager):
                ours = fields_of(entry)
            elif entry.get("subresource") != "status":
                others.append((entry.get("manager", ""), fields_of(entry)))
        return cls(ours, others)

    def field(self, name: str) -> "FieldOwners":
        return self._child("f:" + name) if self.ours or self.others else NOBODY

    def _child(self, key: str) -> "FieldOwners":
        others = [(manager, node[key]) for manager, node in self.others if key in node] if self.others else ()
        return FieldOwners(self.ours.get(key) if self.ours else None, others, key)

    @property
    def managers(self) -> set[str]:
        return {manager for manager, _ in self.others}

    @property
    def ours_whole(self) -> bool:
        return self.ours is not None and not self.ours

    @property
    def theirs_whole(self) -> bool:
        return any(not node for _, node in self.others)

    @property
    def theirs_itself(self) -> bool:
        """Whether another manager owns this list item, and not just something in it."""
        return any(not node or "." in node for _, node in self.others)

    def key_fields(self) -> Fields | None:
        """The key of this list: no fields for a set of scalars, None if nobody owns single items."""
        for key in self._item_keys():
            return tuple(_parse(key)) if key[0] == "k" else ()
        return None

    def items(self, values: Sequence[Any], fields: Fields) -> list["FieldOwners"]:
        """The owners of each of these items of this list."""
        keys = self._item_keys()
        if not keys:
            return [NOBODY] * len(values)
        pairs = pair_items(values, [_parse(key) for key in keys], fields)
        return [NOBODY if index is None else self._child(keys[index]) for index in pairs]

    def spread_over(self, value: Any) -> "FieldOwners":
        """As if we owned, one by one, the parts of this value that no other manager has added."""
        if isinstance(value, dict):
            keys = ["f:" + name for name in value if not self.field(name).theirs_itself]
        elif isinstance(value, list) and (fields := self.key_fields()) is not None:
            keys = [
                owners.key or _item_name(item, fields)
                for item, owners in zip(value, self.items(value, fields), strict=True)
                if not owners.theirs_itself
            ]
        else:
            return self
        return FieldOwners({key: {} for key in (".", *keys)}, self.others, self.key)

    def _item_keys(self) -> list[str]:
        nodes = [self.ours or {}, *(node for _, node in self.others)]
        return list({key: None for node in nodes for key in node if key[0] in "kv"})


NOBODY = FieldOwners(None, ())


@lru_cache(maxsize=4096)
def _parse(key: str) -> Any:
    return orjson.loads(key[2:])


def _item_name(item: Any, fields: Fields) -> str:
    return ("k:" if fields else "v:") + orjson.dumps(
        dict(item_key(item, fields)) if fields else item
    ).decode()


def members(fields: FieldSet, prefix: tuple[str, ...] = ()) -> Members:
    """A field set as a set of paths, for set arithmetic."""
    found: Members = set()
    for key, node in fields.items():
        if key == ".":
            found.add(prefix)
        else:
            found |= members(node, (*prefix, key)) if node else {(*prefix, key)}
    return found


def field_set(paths: Iterable[tuple[str, ...]]) -> FieldSet:
    root: FieldSet = {}
    for path in sorted(paths, key=len, reverse=True):
        node = root
        for key in path:
            node = node.setdefault(key, {})
        if node:
            node["."] = {}
    return root
