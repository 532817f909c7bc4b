"""Who owns which field. This is the only module that knows the format of managedFields.

Each entry names a manager, an operation (Apply or Update), perhaps a subresource, and a field set.
In a field set, `f:name` is a field, `k:{...}` an item of a keyed list, `v:...` an item of a set and `.`
the parent itself. A node without children is owned whole.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import orjson

from reconcilekit._diff.compare import Fields, item_key, pair_items
from reconcilekit._objects.paths import Obj, Path, dig
from reconcilekit._objects.plain import canonical

FieldSet = dict[str, Any]
_Paths = set[tuple[str, ...]]

_SOMETHING = "…"
_CONTAINERS = (dict, list)  # built once: `dict | list` would be built again for every field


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
        for entry in _entries(live):
            if not _fields(entry):
                continue
            if _is_our_apply(entry, manager):
                ours = _fields(entry)
            elif entry.get("subresource") != "status":
                others.append((entry.get("manager", ""), _fields(entry)))
        return cls(ours, others)

    @classmethod
    def everyone(cls, live: Obj) -> "FieldOwners":
        """Every manager as another, writers of the status included."""
        return cls(None, [(e.get("manager", ""), _fields(e)) for e in _entries(live) if _fields(e)])

    def disowned(self) -> "FieldOwners":
        """The same field sets, with ours counted as another manager's."""
        return FieldOwners(None, [*self.others, ("", self.ours)] if self.ours else self.others)

    def field(self, name: str) -> "FieldOwners":
        return self._child("f:" + name) if self.ours or self.others else NOBODY

    def at(self, path: Path) -> "FieldOwners":
        owners = self
        for segment in path:
            if isinstance(segment, tuple):
                [owners] = owners.items([dict(segment)], owners.key_fields() or ())
            else:
                owners = owners.field(str(segment))
        return owners

    def _child(self, key: str) -> "FieldOwners":
        others = [(manager, node[key]) for manager, node in self.others if key in node] if self.others else ()
        return FieldOwners(self.ours.get(key) if self.ours else None, others, key)

    @property
    def managers(self) -> set[str]:
        return {manager for manager, _ in self.others}

    @property
    def managers_of_whole(self) -> set[str]:
        return {manager for manager, node in self.others if not node}

    @property
    def ours_whole(self) -> bool:
        return self.ours is not None and not self.ours

    @property
    def theirs_whole(self) -> bool:
        return bool(self.others) and any(not node for _, node in self.others)

    @property
    def theirs_itself(self) -> bool:
        """Whether another manager owns this list item, and not just something in it."""
        return any(not node or "." in node for _, node in self.others)

    def ours_among(self, names: Iterable[str]) -> list[str]:
        ours = self.ours or {}
        return [name for name in names if "f:" + name in ours]

    def is_all_ours_in(self, value: Any) -> bool:
        """Whether `value` has every field that we own, so that applying it would remove nothing."""
        return not self.ours or _is_within(self.ours, value)

    def except_our_scalars(self, values: Obj) -> list[str]:
        """The keys of this map, without those that hold a scalar which we own."""
        ours = self.ours or {}
        return [
            key for key, value in values.items() if isinstance(value, _CONTAINERS) or "f:" + key not in ours
        ]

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
        pairs = pair_items(values, list(map(_parse, keys)), fields)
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
        if not self.others:
            return [key for key in self.ours or () if key[0] in "kv"]
        nodes = [self.ours or {}, *(node for _, node in self.others)]
        return list({key: None for node in nodes for key in node if key[0] in "kv"})


NOBODY = FieldOwners(None, ())


@lru_cache(maxsize=4096)
def _parse(key: str) -> Any:
    return orjson.loads(key[2:])


def _item_name(item: Any, fields: Fields) -> str:
    key = dict(item_key(item, fields)) if fields else item
    return ("k:" if fields else "v:") + orjson.dumps(key).decode()


# Questions about a whole object.


def managers_of(live: Obj) -> list[str]:
    """Less those that wrote only the status."""
    return sorted({entry["manager"] for entry in _without_status(live) if entry.get("manager")})


def appliers_of(live: Obj) -> set[str]:
    return {name for entry in _entries(live) if (name := entry.get("manager")) and _is_our_apply(entry, name)}


def has_manager(live: Obj, manager: str) -> bool:
    return any(entry.get("manager") == manager for entry in _entries(live))


def apply_times(live: Obj, manager: str) -> list[str]:
    return [entry["time"] for entry in _applies(live, manager) if entry.get("time")]


def write_times(live: Obj, *names: str) -> list[str]:
    """When each manager that owns something under this field last changed any field of its own."""
    path = ["f:" + name for name in names]
    return [str(e["time"]) for e in _entries(live) if e.get("time") and dig(_fields(e), *path) is not None]


def apply_versions(live: Obj, manager: str) -> set[str | None]:
    return {entry.get("apiVersion") for entry in _applies(live, manager)}


def ownership_bytes(live: Obj) -> bytes:
    """For hashing: who owns what outside the status, without the times."""
    return repr(sorted((e.get("manager", ""), canonical(_fields(e))) for e in _without_status(live))).encode()


def managers_with_new_time(before: Obj, after: Obj) -> set[str]:
    names = ("manager", "operation", "subresource", "time")
    old, new = (
        {tuple(e.get(name) or "" for name in names) for e in _entries(obj)} for obj in (before, after)
    )
    return {entry[0] for entry in new - old}


def managers_with_new_entry(before: Obj, after: Obj) -> set[str]:
    return {entry.get("manager", "") for entry in _entries(after) if entry not in _entries(before)}


def each_manager(live: Obj) -> Iterator[FieldOwners]:
    """The object as each entry's manager sees it, with nobody else in it."""
    return (FieldOwners(_fields(entry), ()) for entry in _entries(live))


def has_plain_entries(live: Obj) -> bool:
    """False if the entries are still a client's models, which `FieldOwners` cannot read."""
    entries = live["metadata"].get("managedFields")
    return entries is None or (type(entries) is list and all(type(entry) is dict for entry in entries))


# Changing the entries. Each function returns a copy.


def without_entries(live: Obj) -> Obj:
    return _with_entries(live, None)


def in_own_version(live: Obj) -> Obj:
    """Every entry in the object's API version. One in a version that a CRD has dropped fails every apply."""
    return _with_entries(live, [entry | {"apiVersion": live["apiVersion"]} for entry in _entries(live)])


def ownership_patch(live: Obj) -> Obj:
    """The entries by their JSON pointer, for a patch that stores them. Empty if there are none."""
    return {"/metadata/managedFields": entries} if (entries := _entries(live)) else {}


def transferred(
    live: Obj,
    manager: str,
    api_version: str,
    *,
    alias: str,
    is_predecessor: Callable[[str, FieldOwners], bool] | None,
    spared: Iterable[Path],
) -> Obj:
    """`live` with more fields in the apply entry of `manager`, or `live` itself if nothing moves.

    The entry gains all that `alias` owns, and what predecessors own outside `spared`. No update goes on
    sharing a field with it. What was written through a subresource stays with its writer.
    """
    if not is_predecessor and not any(e.get("manager") == alias or _is_update(e) for e in _entries(live)):
        return live
    ours: _Paths = set()
    others: list[tuple[Obj, _Paths]] = []
    for entry in _entries(live):
        owned = _paths(_fields(entry))
        if _is_our_apply(entry, manager):
            ours |= owned
        else:
            others.append((entry, owned))
    had = len(ours)
    prefixes = [tuple(f"f:{name}" for name in path) for path in spared]
    taken = []
    for entry, owned in others:
        if entry.get("manager") == alias:
            ours |= owned
        elif (
            is_predecessor
            and not entry.get("subresource")
            and is_predecessor(entry.get("manager", ""), FieldOwners(_fields(entry), ()))
        ):
            ours |= {path for path in owned if not any(path[: len(start)] == start for start in prefixes)}
            taken.append(entry)
    entries = []
    for entry, owned in others:
        # Two appliers may share a field on purpose. An update shares one only because it came first.
        yields = entry in taken or _is_update(entry)
        if not yields or owned.isdisjoint(ours):
            entries.append(entry)
        elif owned - ours:
            entries.append(entry | {"fieldsV1": _field_set(owned - ours)})
    if len(ours) == had and entries == [entry for entry, _ in others]:
        return live
    our_entry = {"manager": manager, "operation": "Apply", "apiVersion": api_version}
    entries.append(our_entry | {"fieldsType": "FieldsV1", "fieldsV1": _field_set(ours)})
    return _with_entries(live, entries)


def given_away(live: Obj, manager: str, heir: str, fields: Iterable[tuple[str, ...]]) -> Obj:
    """`live` with these fields of ours in an entry of `heir`, so that no apply of ours removes them."""
    entry = {"manager": heir, "operation": "Update", "fieldsType": "FieldsV1"}
    return _moved_from_us(live, manager, [(entry, {tuple(f"f:{name}" for name in path) for path in fields})])


def with_other_entries(live: Obj, manager: str, ignored: Collection[str]) -> Obj:
    """Without our apply, the writers of the status, and what the `ignored` wrote to the object itself."""
    entries = [
        entry
        for entry in _without_status(live)
        if not _is_our_apply(entry, manager)
        and (entry.get("subresource") or entry.get("manager") not in ignored)
    ]
    return _with_entries(live, entries)


def handed_back(live: Obj, old: Obj, manager: str, stated: Obj) -> Obj:
    """`live`, in which the managers of `old` own again what we wrote for them: all that is not `stated`."""
    heirs = [
        (entry, {path for path in _paths(_fields(entry)) if not _holds(stated, path)})
        for entry in _entries(old)
    ]
    return _moved_from_us(live, manager, heirs)


def _moved_from_us(live: Obj, manager: str, heirs: list[tuple[Obj, _Paths]]) -> Obj:
    """It is `live` itself if none of those fields is ours."""

    def identity(entry: Obj) -> tuple[str, ...]:
        return tuple(entry.get(name) or "" for name in ("manager", "operation", "subresource"))

    applied = next(iter(_applies(live, manager)), {})
    ours = left = _paths(_fields(applied))
    entries = [entry for entry in _entries(live) if entry is not applied]
    for heir, wanted in heirs:
        if taken := wanted & ours:
            left = left - taken
            present = next((entry for entry in entries if identity(entry) == identity(heir)), {})
            merged = {
                "apiVersion": live["apiVersion"],
                "fieldsV1": _field_set(taken | _paths(_fields(present))),
            }
            entries = [*(entry for entry in entries if entry is not present), heir | merged]
    return live if left is ours else _with_entries(live, [applied | {"fieldsV1": _field_set(left)}, *entries])


def _holds(value: Any, path: tuple[str, ...]) -> bool:
    """Whether a value has the field that a path of a field set names."""
    for key in path:
        if key[0] == "f" and isinstance(value, dict) and key[2:] in value:
            value = value[key[2:]]
        elif key[0] in "kv" and isinstance(value, list):
            item = _parse(key)
            matches = pair_items(value, [item], tuple(item) if key[0] == "k" else ())
            if 0 not in matches:
                return False
            value = value[matches.index(0)]
        else:
            return False
    return True


def _is_within(fields: FieldSet, value: Any) -> bool:
    if type(value) is list:
        keys = [key for key in fields if key[0] in "kv"]
        items = list(map(_parse, keys))
        pairs = pair_items(value, items, tuple(items[0]) if keys and keys[0][0] == "k" else ())
        found = {keys[index]: item for item, index in zip(value, pairs, strict=True) if index is not None}
        return len(found) == len(keys) and all(_is_within(fields[key], item) for key, item in found.items())
    for key, node in fields.items():
        if key != "." and (
            type(value) is not dict or key[2:] not in value or (node and not _is_within(node, value[key[2:]]))
        ):
            return False
    return True


def _paths(fields: FieldSet, prefix: tuple[str, ...] = ()) -> _Paths:
    """A field set as a set of paths, for set arithmetic."""
    found: _Paths = set()
    for key, node in fields.items():
        if key == ".":
            found.add(prefix)
        else:
            found |= _paths(node, (*prefix, key)) if node else {(*prefix, key)}
    return found


def _field_set(paths: Iterable[tuple[str, ...]]) -> FieldSet:
    root: FieldSet = {}
    for path in sorted(paths, key=len, reverse=True):
        node = root
        for key in path:
            node = node.setdefault(key, {})
        if node:
            node["."] = {}
    return root


# Cutting an object down to what its outline needs.


def shape_of(live: Obj, manager: str, *, with_ours: bool, with_time: bool) -> Obj:
    """The maps and list keys that we own, without values, and with entries that `FieldOwners` can read.

    Of the other managers' fields, only those inside what we own whole are left, under no name.
    """
    shape, inside_ours = _shape(live, FieldOwners.of(live, manager))
    names = ("manager", "operation", "fieldsV1", *(["time"] if with_time else []))
    ours = [{name: entry.get(name) for name in names} for entry in _applies(live, manager) if with_ours]
    return _with_entries({"metadata": {}} | shape, [*ours, {"manager": "", "fieldsV1": inside_ours}])


def _shape(value: Any, owners: FieldOwners) -> tuple[Any, FieldSet]:
    """The shape of what we own of a value, and the others' fields that matter there."""
    theirs: FieldSet
    if isinstance(value, dict):
        if owners.ours_whole:
            theirs = {key: {} for _, node in owners.others for key in node if key != "."}
            return dict.fromkeys(value, 0), theirs
        shape, theirs = {}, {}
        ours = owners.ours or {}
        for key, item in value.items():
            field = "f:" + key
            if not isinstance(item, _CONTAINERS):
                continue
            if field in ours:
                shape[key], inside = _shape(item, owners.field(key))
                if inside:
                    theirs[field] = inside
            elif isinstance(item, list) and item and owners.field(key).theirs_whole:
                # We may have applied this list empty, and another manager filled it.
                shape[key], theirs[field] = _SOMETHING, {}
        return shape, theirs
    fields = owners.key_fields()
    if not fields:
        return [], {}
    items, theirs = [], {}
    for item, item_owners in zip(value, owners.items(value, fields), strict=True):
        if item_owners.ours is not None:
            shape, inside = _shape(item, item_owners)
            items.append(shape | {field: item[field] for field in fields if field in item})
            if inside:
                theirs[item_owners.key] = inside
    return items, theirs


# The entries themselves.


def _entries(live: Obj) -> list[Obj]:
    entries: list[Obj] = live["metadata"].get("managedFields") or []
    return entries


def _fields(entry: Obj) -> FieldSet:
    return entry.get("fieldsV1") or {}


def _is_our_apply(entry: Obj, manager: str | None) -> bool:
    return (
        entry.get("manager") == manager and entry.get("operation") == "Apply" and not entry.get("subresource")
    )


def _is_update(entry: Obj) -> bool:
    return entry.get("operation") == "Update" and not entry.get("subresource")


def _applies(live: Obj, manager: str) -> list[Obj]:
    return [entry for entry in _entries(live) if _is_our_apply(entry, manager)]


def _without_status(live: Obj) -> list[Obj]:
    return [entry for entry in _entries(live) if entry.get("subresource") != "status"]


def _with_entries(live: Obj, entries: list[Obj] | None) -> Obj:
    return live | {"metadata": live["metadata"] | {"managedFields": entries}}
