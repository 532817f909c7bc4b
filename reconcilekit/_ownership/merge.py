"""Predicting what an apply would make of a live object, without a table of defaults."""

from collections import defaultdict
from typing import Any

from reconcilekit._diff import compare
from reconcilekit._diff.compare import NEVER_DEFAULTED, Fields, contains, identical, pair_items
from reconcilekit._diff.managed_fields import NOBODY, FieldOwners
from reconcilekit._kinds.stored import is_unset
from reconcilekit._objects.paths import ABSENT, Path
from reconcilekit._objects.plain import canonical_items

# Built-in fields that the server fills in when they are stated empty or 0.
_DEFAULTED_WHEN_UNSET = frozenset(
    {"failureThreshold", "periodSeconds", "successThreshold", "targetPort", "timeoutSeconds"}
    | {"imagePullPolicy", "restartPolicy", "dnsPolicy", "schedulerName", "sessionAffinity", "scheme", "type"}
    | {"terminationMessagePath", "terminationMessagePolicy", "apiGroup", "apiVersion"}
)


class Merge:
    """Merges desired values into live ones. The result shares all that stays the same with `live`.

    Inside a value that is replaced whole, a field that we do not state may be a default or a leftover,
    and only the server can tell. `literal` drops such fields; otherwise they are taken for defaults.
    After a merge, `is_ambiguous` is false if both ways are sure to give the same result.
    """

    def __init__(self, *, built_in: bool, literal: bool = False) -> None:
        self._built_in = built_in
        self._literal = literal
        self._kind = ""  # known once a whole object is merged
        self.is_ambiguous = False

    def __call__(self, live: Any, desired: Any, owners: FieldOwners = NOBODY, path: Path = ()) -> Any:
        if not path and isinstance(desired, dict):
            self._kind = str(desired.get("kind"))
        return self._value(live, desired, owners, path, False)

    def _value(self, live: Any, desired: Any, owners: FieldOwners, path: Path, replaced: bool) -> Any:
        if identical(live, desired):
            return live
        if self._may_have_been_atomic(owners, path) and (owners.others or not desired):
            owners = owners.spread_over(live)
        if type(desired) is dict and type(live) is dict:
            return self._map(live, desired, owners, path, replaced)
        if type(desired) is list and type(live) is list:
            return self._list(live, desired, owners, path, replaced)
        if self._is_not_stored(live, desired, owners, path):
            return live
        if compare.same_scalar(live, desired, path):
            # The same amount in other units is no edit, but an apply stores it, and that can replace pods.
            return compare.stored_scalar(desired, path) if self._built_in and live != desired else live
        return desired

    def _may_have_been_atomic(self, owners: FieldOwners, path: Path) -> bool:
        """A CRD can make a value granular. What nobody owns in it is then ours, or else a default."""
        if self._built_in or not owners.ours_whole or owners.theirs_whole or len(path) < 2:
            return False
        self.is_ambiguous = True
        return self._literal

    def _is_not_stored(self, live: Any, desired: Any, owners: FieldOwners, path: Path) -> bool:
        if desired is None:
            return live is ABSENT
        if not self._built_in or not is_unset(self._kind, path, desired):
            return False
        self.is_ambiguous |= owners.ours is None  # the live value may be a default
        is_defaulted = path[-1] in _DEFAULTED_WHEN_UNSET and owners.ours is None and not self._literal
        return live is ABSENT or live is None or (is_defaulted and not isinstance(desired, list | dict))

    def _map(
        self, live: dict[str, Any], desired: dict[str, Any], owners: FieldOwners, path: Path, replaced: bool
    ) -> Any:
        if not desired and path and path[-1] in NEVER_DEFAULTED:
            return desired
        # An empty map that we own whole may be a granular one that was applied empty.
        is_atomic = bool(desired) and (owners.theirs_whole or (owners.ours_whole and not owners.others))
        replaced = replaced or is_atomic
        self.is_ambiguous |= replaced or not owners.ours
        drops_the_rest = (replaced and self._literal) or (is_atomic and path[-1] in NEVER_DEFAULTED)
        merged = {} if drops_the_rest else dict(live)
        may_skip = not (self._literal or owners.ours)  # nothing here can be given up or dropped
        for key, wanted in desired.items():
            value = live.get(key, ABSENT)
            if type(wanted) is str:
                is_there = value == wanted
            elif may_skip:
                is_there = key not in NEVER_DEFAULTED and contains(value, wanted)
            else:
                is_there = value == wanted and identical(value, wanted)
            if not is_there:
                value = self._value(value, wanted, owners.field(key), (*path, key), replaced)
            if value is not ABSENT:
                merged[key] = value
        if owners.ours:
            for key in owners.ours_among(live.keys() - desired.keys()):
                self._give_up(merged, key, owners.field(key), (*path, key))
        return merged

    def _give_up(self, parent: dict[str, Any], key: str, owners: FieldOwners, path: Path) -> None:
        """Remove what we owned there and no longer want. What others own stays."""
        if owners.ours is None or key not in parent:
            return
        value = parent[key]
        if not owners.others:
            del parent[key]
        elif (owners.ours or self._may_have_been_atomic(owners, path)) and isinstance(value, dict | list):
            parent[key] = self._value(value, type(value)(), owners, path, False)

    def _list(
        self, live: list[Any], desired: list[Any], owners: FieldOwners, path: Path, replaced: bool
    ) -> Any:
        fields = owners.key_fields()
        if fields is None and not (replaced or owners.ours_whole or owners.theirs_whole):
            fields = () if path == ("metadata", "finalizers") else compare.merge_key(path, live, desired)
        if fields is not None:
            return self._keyed_list(live, desired, fields, owners, path)
        fields = compare.display_key(path, live, desired)
        pairs = pair_items(desired, live, fields) if fields else _pair_by_content(desired, live)
        return [
            item if match is None else self._value(live[match], item, NOBODY, (*path, index), True)
            for index, (item, match) in enumerate(zip(desired, pairs, strict=True))
        ]

    def _keyed_list(
        self, live: list[Any], desired: list[Any], fields: Fields, owners: FieldOwners, path: Path
    ) -> Any:
        pairs = pair_items(desired, live, fields)
        paired = set(pairs)
        live_owners = owners.items(live, fields)
        waiting = iter(zip(desired, pairs, strict=True))
        merged = []

        def place_next() -> bool:
            """Our items take the places of our items, in the order that we want."""
            for item, match in waiting:
                if match is None:
                    merged.append(item)
                else:
                    merged.append(self._value(live[match], item, live_owners[match], (*path, match), False))
                    return True
            return False

        for index, item in enumerate(live):
            if index in paired:
                place_next()
            elif live_owners[index].ours is None or live_owners[index].theirs_itself:
                merged.append(item)
        place_next()
        return merged


def _pair_by_content(desired: list[Any], live: list[Any]) -> list[int | None]:
    """Pair unchanged items first, each with the one in its own place if it can, then the rest in order."""
    old, new = canonical_items(live), canonical_items(desired)
    in_place = {index for index, (one, other) in enumerate(zip(old, new, strict=False)) if one == other}
    places = defaultdict(list)  # the last first, so that equal items pair in their order
    for index in sorted(set(range(len(old))) - in_place, reverse=True):
        places[old[index]].append(index)
    pairs = [
        index if index in in_place else places[text].pop() if places[text] else None
        for index, text in enumerate(new)
    ]
    taken = set(pairs)
    rest = (index for index in range(len(live)) if index not in taken)
    return [next(rest, None) if match is None else match for match in pairs]
