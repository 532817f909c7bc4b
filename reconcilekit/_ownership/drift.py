"""Finding what someone else changed.

An edit or a removal by another manager takes the field out of our field set. Defaulting and admission do
not. Values are looked at only where ownership is blind: order, empty maps, and fields that we lost.
"""

from enum import Enum
from typing import Any, NamedTuple

from reconcilekit._diff.compare import Edit, Fields, find_edits, identical, in_order, item_key, pair_items
from reconcilekit._diff.managed_fields import NOBODY, FieldOwners
from reconcilekit._objects.paths import ABSENT, Obj, Path, lookup, slots
from reconcilekit._ownership.merge import Merge

_IDENTITY = frozenset({("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace")})
_UNORDERED = frozenset({("metadata", "ownerReferences")})


class DriftType(Enum):
    LOST = "we lost the field, and its value differs"
    SHARED = "we lost the field, and its value is the one that we want"
    INTRUDED = "someone added to what is ours alone; an apply would leave it there"
    RENAMED = "someone else's item is our missing one under another key"
    DOUBTFUL = "the value differs while we own it, which admission could explain"


class Drift(NamedTuple):
    type: DriftType
    managers: set[str]
    edits: list[Edit]
    path: Path = ()


def find_drift(desired: Obj, live: Obj, owners: FieldOwners, *, built_in: bool) -> list[Drift]:
    search = _Search(built_in)
    search.fields(desired, live, owners, ())
    return search.drifts


def find_intrusions(desired: Any, live: Any, owners: FieldOwners, path: Path) -> list[Drift]:
    """What other managers added beneath one place. Defaults belong to nobody, so they are not found."""
    if not owners.others or owners.theirs_whole:
        return []
    places: list[tuple[Any, Any, FieldOwners, Path]] = []
    if isinstance(live, dict):
        wanted = desired if isinstance(desired, dict) else {}
        places = [
            (wanted.get(key, ABSENT), live[key], owners.field(key), (*path, key)) for key in sorted(live)
        ]
    elif isinstance(live, list) and (fields := owners.key_fields()) is not None:
        items = desired if isinstance(desired, list) else []
        wanted_at = dict(zip(pair_items(items, live, fields), items, strict=True))
        places = [
            (wanted_at.get(index, ABSENT), item, item_owners, (*path, item_key(item, fields) or index))
            for index, (item, item_owners) in enumerate(zip(live, owners.items(live, fields), strict=True))
        ]
    drifts = []
    for wanted_here, present, here, place in places:
        if wanted_here is not ABSENT:
            drifts += find_intrusions(wanted_here, present, here, place)
        elif here.others:
            drifts.append(Drift(DriftType.INTRUDED, here.managers, [Edit(place, present, ABSENT)]))
    return drifts


class _Search:
    def __init__(self, built_in: bool) -> None:
        self._merge = Merge(built_in=built_in)
        self.drifts: list[Drift] = []

    def fields(self, desired: Obj, live: Any, owners: FieldOwners, path: Path) -> None:
        present = live if isinstance(live, dict) else {}
        for key in owners.except_our_scalars(desired):
            wanted, place = desired[key], (*path, key)
            if place not in _IDENTITY and wanted is not None:
                self._value(wanted, present.get(key, ABSENT), owners.field(key), place)

    def _value(self, desired: Any, live: Any, owners: FieldOwners, path: Path) -> None:
        if isinstance(desired, dict):
            self._map(desired, live, owners, path)
        elif isinstance(desired, list) and (fields := owners.key_fields()) is not None:
            self._items(desired, live if isinstance(live, list) else [], fields, owners, path)
        elif owners.ours is None and (desired != [] or owners.theirs_whole):
            self._lost(desired, live, owners, path)

    def _map(self, desired: Obj, live: Any, owners: FieldOwners, path: Path) -> None:
        if owners.ours is None and (owners.theirs_whole or not isinstance(live, dict)):
            self._lost(desired, live, owners, path)
        elif not desired:
            if len(path) > 1:  # a bare `spec: {}` is there for its controller to fill
                self.drifts += find_intrusions(desired, live, owners, path)
        elif not owners.ours_whole:
            self.fields(desired, live, owners, path)
        elif not owners.theirs_whole and owners.others:
            # This free-form map is not atomic: we own the map itself, and others took all its keys.
            self.fields(desired, live, owners, path)
        elif isinstance(live, dict) and any(value and key not in live for key, value in desired.items()):
            self._report(DriftType.DOUBTFUL, desired, live, owners, path)

    def _items(
        self, desired: list[Any], live: list[Any], fields: Fields, owners: FieldOwners, path: Path
    ) -> None:
        pairs = pair_items(desired, live, fields)
        missing = []
        all_owners = owners.items(desired, fields)
        for index, (item, match, item_owners) in enumerate(zip(desired, pairs, all_owners, strict=True)):
            place = (*path, item_key(item, fields) or index)
            present = ABSENT if match is None else live[match]
            if item_owners.ours is None and match is None:
                # Whoever holds the list's other items may have renamed this one.
                self.drifts.append(Drift(DriftType.LOST, owners.managers, [Edit(place, ABSENT, item)]))
                missing.append((index, item))
            elif fields and isinstance(item, dict):
                self._map(item, present, item_owners, place)
        if missing and fields and path not in _UNORDERED:
            self._renamed(missing, len(desired), live, set(pairs), fields, owners, path)
        if fields and path not in _UNORDERED and not in_order(pairs):
            found = [index for index in pairs if index is not None]
            old, new = ([live[index].get(fields[0]) for index in order] for order in (sorted(found), found))
            self.drifts.append(Drift(DriftType.DOUBTFUL, set(), [Edit(path, old, new, reorder=True)]))

    def _renamed(
        self,
        missing: list[tuple[int, Any]],
        wanted: int,
        live: list[Any],
        paired: set[int | None],
        fields: Fields,
        owners: FieldOwners,
        path: Path,
    ) -> None:
        """Editing a key, such as a mount's path, reads as a removal and an addition of all the rest."""
        holders = enumerate(owners.items(live, fields))
        theirs = {at: here for at, here in holders if at not in paired and here.others and here.ours is None}
        for position, item in missing:
            rest = {name: value for name, value in item.items() if name not in fields}
            for index in theirs:
                is_in_its_place = index == position and len(live) == wanted
                merged = self._merge(live[index], rest, NOBODY, (*path, index)) if rest else live[index]
                if (rest or is_in_its_place) and identical(merged, live[index]):
                    edit = Edit((*path, item_key(live[index], fields)), live[index], ABSENT)
                    self.drifts.append(Drift(DriftType.RENAMED, theirs.pop(index).managers, [edit]))
                    break

    def _lost(self, desired: Any, live: Any, owners: FieldOwners, path: Path) -> None:
        self._report(DriftType.LOST, desired, ABSENT if live is None else live, owners, path)

    def _report(self, type_: DriftType, desired: Any, live: Any, owners: FieldOwners, path: Path) -> None:
        merged = self._merge(live, desired, owners, path)
        edits = find_edits(live, merged, path) or find_edits(live, desired, path)
        self.drifts.append(Drift(type_ if edits else DriftType.SHARED, owners.managers, edits, path))


# Policies: fields that are left to others, and fields that are ours alone.


def is_spared(path: Path, live: Obj, patterns: tuple[Path, ...]) -> bool:
    """Whether a path stands at, beneath or above a field that is left to others."""
    for pattern in patterns:
        value: Any = live
        for segment, wanted in zip(path, pattern, strict=False):
            if not set(slots(value, segment)) & set(slots(value, wanted)):
                break
            value = lookup(value, (segment,))
        else:
            return True
    return False


def intrusions_at(body: Any, live: Any, owners: FieldOwners, pattern: Path, path: Path = ()) -> list[Drift]:
    """What other managers added at the places that an `exclusive` pattern selects."""
    if not pattern:
        if body is ABSENT and owners.others:
            return [Drift(DriftType.INTRUDED, owners.managers, [Edit(path, live, ABSENT)])]
        return find_intrusions(body, live, owners, path)
    drifts = []
    if isinstance(live, dict):
        stated = body if isinstance(body, dict) else {}
        for key in slots(live, pattern[0]):
            wanted = stated.get(key, ABSENT)
            drifts += intrusions_at(wanted, live[key], owners.field(key), pattern[1:], (*path, key))
    elif isinstance(live, list) and (fields := owners.key_fields()):
        items = body if isinstance(body, list) else []
        stated_at = dict(zip(pair_items(items, live, fields), items, strict=True))
        live_owners = owners.items(live, fields)
        for slot in slots(live, pattern[0]):
            if slot in stated_at or len(pattern) == 1:  # the inside of someone else's item is theirs
                place = (*path, item_key(live[slot], fields))
                wanted = stated_at.get(slot, ABSENT)
                drifts += intrusions_at(wanted, live[slot], live_owners[slot], pattern[1:], place)
    return drifts
