"""Comparing two plain values: which list items are the same item, when values mean the same, and what differs.

Differences come in an order that depends on the content alone.
"""

import math
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from reconcilekit._objects.limits import MAX_OBJECT_VALUES
from reconcilekit._objects.paths import ABSENT, KEY_DEFAULTS, ItemKey, Path
from reconcilekit._objects.plain import canonical, canonical_items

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
_KEY_OR_NONE = frozenset({*_KEY_TYPES, type(None)})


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
        keys = set(_keys(items, fields))
        if len(keys) < len(items) or (None in keys if len(fields) == 1 else any(None in key for key in keys)):
            return False
    return True


def _key_value(item: Any, field: str) -> Any:
    """None stands for a key field that an item leaves out."""
    value = item.get(field, KEY_DEFAULTS.get(field)) if hasattr(item, "get") else None
    return value if type(value) in _KEY_TYPES else None


def _keys(items: Sequence[Any], fields: Fields) -> list[Any]:
    """A key of one field is the bare value: tuples would slow long lists by garbage collection."""
    if len(fields) == 1:
        return _column(items, fields[0])
    return list(zip(*[_column(items, field) for field in fields], strict=True))


def _column(items: Sequence[Any], field: str) -> list[Any]:
    """`_key_value` of each item, without a call for each where all are well-formed."""
    default = KEY_DEFAULTS.get(field)
    values = [item.get(field, default) if type(item) is dict else ABSENT for item in items]
    if _KEY_OR_NONE.issuperset(map(type, values)):
        return values
    return [_key_value(item, field) for item in items]


def key_values(item: Any, fields: Fields) -> tuple[Any, ...]:
    return tuple([_key_value(item, field) for field in fields])


def item_key(item: Any, fields: Fields) -> ItemKey:
    return tuple([(field, value) for field in fields if (value := _key_value(item, field)) is not None])


def pair_items(wanted: Sequence[Any], present: Sequence[Any], fields: Fields) -> list[int | None]:
    """For each wanted item, the index of its counterpart. No fields means a set of scalars."""
    if not fields:
        indexes = {item: index for index, item in enumerate(present) if isinstance(item, _KEY_TYPES)}
        return [indexes.pop(item, None) if isinstance(item, _KEY_TYPES) else None for item in wanted]
    free = {key: index for index, key in enumerate(_keys(present, fields))}
    keys = _keys(wanted, fields)
    pairs = [free.pop(key, None) for key in keys]
    if None not in pairs:
        return pairs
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


_QUANTITY_MAPS = frozenset(
    {("resources", "limits"), ("resources", "requests"), ("overhead", "podFixed")}
    | {("spec", "hard"), ("spec", "capacity"), ("spec", "overhead"), ("inlineVolumeSpec", "capacity")}
)
_ONLY_TEXT = frozenset({str})
_LIMIT_RANGE_MAPS = frozenset({"default", "defaultRequest", "max", "min", "maxLimitRequestRatio"})
_QUANTITY_FIELDS = frozenset({"sizeLimit", "divisor", "averageValue"})
_QUANTITY_PLACES = frozenset(
    {("target", "value"), ("scaleUp", "tolerance"), ("scaleDown", "tolerance"), ("requestPolicy", "default")}
    | {("validRange", "min"), ("validRange", "max"), ("validRange", "step")}
    | {("capacity",), ("maximumVolumeSize",)}  # of a CSIStorageCapacity
)
# Maps whose keys the user chooses: a key in them means nothing to Kubernetes.
TEXT_MAPS = frozenset(
    {"labels", "annotations", "data", "stringData", "binaryData", "matchLabels", "nodeSelector", "parameters"}
)


def identical(one: Any, other: Any) -> bool:
    """Equal as JSON. Python alone holds that True equals 1."""
    if one is other:
        return True
    if type(one) is not type(other) or one != other:
        return False
    if type(one) is dict or type(one) is list:
        if _ONLY_TEXT.issuperset(map(type, one.values() if type(one) is dict else one)):
            return True
        return canonical(one) == canonical(other)
    return True


def same_scalar(one: Any, other: Any, path: Path) -> bool:
    if one == other:
        return isinstance(one, bool) == isinstance(other, bool)
    if not _holds_quantity(path):
        return False
    amount, other_amount = nano_units(one), nano_units(other)
    if amount is None or other_amount is None:
        return False
    if _is_in_resource_list(path) and (
        _in_millis(amount) == other_amount or _in_millis(other_amount) == amount
    ):
        return True
    return amount == other_amount


def stored_scalar(value: Any, path: Path) -> Any:
    """A quantity as the server spells it in a built-in object, and any other value as it is."""
    amount = nano_units(value) if _holds_quantity(path) else None
    if amount is None:
        return value
    rounded = _in_millis(amount) if _is_in_resource_list(path) else amount
    text = str(value).strip()
    return text if rounded == amount and _keeps_spelling(text) else _spelt(rounded, like=text)


def _holds_quantity(path: Path) -> bool:
    if not path:
        return False
    name, parent = path[-1], path[-2] if len(path) > 1 else None
    if parent in TEXT_MAPS or "openAPIV3Schema" in path:
        return False
    return (
        _is_in_resource_list(path)
        or name in _QUANTITY_FIELDS
        or path[-2:] in _QUANTITY_PLACES
        # Of a device, in dynamic resource allocation:
        or (name == "value" and path[-3:-2] in (("capacity",), ("counters",)))
        or path[-3:-1] in (("capacity", "requests"), ("requestPolicy", "validValues"))
    )


def _is_in_resource_list(path: Path) -> bool:
    """The server rounds the quantities of such a map up to thousandths."""
    name, parent = path[-1], path[-2] if len(path) > 1 else None
    return (
        path[-3:-1] in _QUANTITY_MAPS
        or (parent in ("limits", "requests") and name in ("cpu", "memory", "storage"))
        or (parent in _LIMIT_RANGE_MAPS and path[-4:-3] == ("limits",))
    )


# Kubernetes quantities, such as `250m` and `2Gi`.

_QUANTITY = re.compile(
    r"([-+]?(?:[0-9]{1,64}(?:\.[0-9]{0,64})?|\.[0-9]{1,64}))"
    r"(?:([KMGTPE])i|([numkMGTPE])|[eE]([-+]?[0-9]{1,3}))?"
)
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_LARGEST_BINARY = 2**63 - 1


def nano_units(value: Any) -> int | None:
    """A quantity's exact value in billionths, or None for what is no quantity.

    The official client's `parse_quantity` takes spellings that the server rejects, and rounds otherwise.
    """
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    match = _QUANTITY.fullmatch(str(value).strip())
    if match is None:
        return None
    digits, binary, decimal, exponent = match.groups()
    amount = Fraction(digits)
    if binary:
        magnitude = min(abs(amount) * 1024 ** ("KMGTPE".index(binary) + 1), Fraction(_LARGEST_BINARY))
    else:
        magnitude = abs(amount) * Fraction(10) ** (_POWERS_OF_TEN[decimal] if decimal else int(exponent or 0))
    nanos = math.ceil(magnitude * 10**9)  # the server rounds away from zero
    return -nanos if amount < 0 else nanos


def _in_millis(nanos: int) -> int:
    magnitude = -(-abs(nanos) // 10**6) * 10**6
    return -magnitude if nanos < 0 else magnitude


def _keeps_spelling(text: str) -> bool:
    """The server's parser keeps a text that looks canonical at a glance, such as `1.500` or `+1`."""
    match = _QUANTITY.fullmatch(text)
    assert match
    number, binary, decimal, exponent = match.groups()
    whole, _, fraction = number.lstrip("+-").partition(".")
    digits = (whole.lstrip("0") or "0") + fraction
    if binary:
        return not fraction and len(digits) <= 11 - 3 * "KMGTPE".index(binary) and int(digits) % 8 != 0
    scale = (_POWERS_OF_TEN[decimal] if decimal else int(exponent or 0)) - len(fraction)
    is_tidy = digits[0] != "0" and not digits.endswith("000")
    return is_tidy and len(digits) <= 18 and scale >= -9 and scale % 3 == 0


def _spelt(nanos: int, like: str) -> str:
    """The largest suffix that leaves a whole number, from the family of suffixes that `like` uses."""
    if not nanos:
        return "0"
    if like.endswith("i") and nanos % (1024 * 10**9) == 0:
        number, power = nanos // (1024 * 10**9), 0
        while number % 1024 == 0:
            number, power = number // 1024, power + 1
        return f"{number}{'KMGTPE'[power]}i"
    if like.endswith("i") and nanos % 10**9 == 0 and abs(nanos) > 1024 * 10**9:
        return str(nanos // 10**9)
    number, exponent = nanos, -9
    while number % 1000 == 0:
        number, exponent = number // 1000, exponent + 3
    suffix = next((name for name, power in _POWERS_OF_TEN.items() if power == exponent), None)
    if exponent and (suffix is None or re.search(r"[eE][-+]?[0-9]", like)):
        return f"{number}e{exponent}"
    return f"{number}{suffix or ''}"


# The server adds no defaults to these maps, so any extra key in them is another writer's.
NEVER_DEFAULTED = frozenset({"emptyDir", "podSelector", "namespaceSelector", "selector", "nodeSelector"})


def contains(live: Any, desired: Any) -> bool:
    """Whether everything desired stands in `live`, literally and in the same place."""
    # Two queues rather than recursion or pairs: this is the hottest loop of planning.
    presents: list[Any] = [[live]]
    wanteds: list[Any] = [[desired]]
    try:
        for present, wanted in zip(presents, wanteds, strict=False):
            for key, value in wanted.items() if type(wanted) is dict else enumerate(wanted):
                found, kind = present[key], type(value)
                if kind is str:
                    if found != value:
                        return False
                elif kind is not type(found):
                    return False
                elif kind is dict or kind is list:
                    if len(found) != len(value) and (kind is list or not value or key in NEVER_DEFAULTED):
                        return False
                    # A CRD's schema is most of its bulk, and usually stored as it was written.
                    if key != "openAPIV3Schema" or not identical(found, value):
                        presents.append(found)
                        wanteds.append(value)
                elif (kind is not int and kind is not bool and kind is not float) or found != value:
                    return False
            if len(wanteds) > MAX_OBJECT_VALUES:
                return False
    except (KeyError, RecursionError):
        return False
    return True


# Up to this length, a list of scalars reads best as a whole.
_SHORT_LIST = 8
_SHOWN_OF_SECRET = ("apiVersion", "kind", "type", "immutable")
_SHOWN_METADATA = ("name", "namespace", "labels", "ownerReferences", "finalizers", "uid", "resourceVersion")


class Edit(NamedTuple):
    """One field's change. It holds the real values, so it is never shown: see `changes.py`."""

    path: Path
    before: Any
    after: Any
    reorder: bool = False
    hidden: bool = False


def find_edits(before: Any, after: Any, path: Path = ()) -> list[Edit]:
    edits: list[Edit] = []
    _compare(before, after, path, edits)
    return edits


def _compare(before: Any, after: Any, path: Path, edits: list[Edit]) -> None:
    if identical(before, after):
        return
    if type(before) is dict and type(after) is dict:
        _compare_maps(before, after, path, edits)
    elif type(before) is list and type(after) is list:
        if fields := display_key(path, before, after):
            _compare_keyed(before, after, fields, path, edits)
        else:
            _compare_sequences(before, after, path, edits)
    elif not same_scalar(before, after, path):
        edits.append(Edit(path, before, after))


def _compare_maps(before: dict[str, Any], after: dict[str, Any], path: Path, edits: list[Edit]) -> None:
    if "items" in before or "items" in after:
        before, after = with_item_kinds(before), with_item_kinds(after)
    start = len(edits)
    touched = [key for key, old in before.items() if after.get(key, ABSENT) is not old]
    for key in sorted([*touched, *(after.keys() - before.keys())]):
        _compare(before.get(key, ABSENT), after.get(key, ABSENT), (*path, key), edits)
    if is_secret(before) or is_secret(after):
        edits[start:] = hide_secret(edits[start:], len(path))


def _compare_keyed(
    before: list[Any], after: list[Any], fields: Fields, path: Path, edits: list[Edit]
) -> None:
    pairs = pair_items(after, before, fields)
    paired = set(pairs)
    if not in_order(pairs):
        kept = [index for index in pairs if index is not None]
        old, new = ([before[index][fields[0]] for index in order] for order in (sorted(kept), kept))
        edits.append(Edit(path, old, new, reorder=True))
    for index, item in enumerate(before):
        if index not in paired:
            edits.append(Edit((*path, item_key(item, fields)), item, ABSENT))
    for item, match in zip(after, pairs, strict=True):
        previous = ABSENT if match is None else before[match]
        if not identical(previous, item):
            _compare(previous, item, (*path, item_key(item, fields)), edits)


def _compare_sequences(before: list[Any], after: list[Any], path: Path, edits: list[Edit]) -> None:
    """Align the lists in one pass, so that an insertion does not read as a change to all that follows."""
    is_short = max(len(before), len(after)) <= _SHORT_LIST
    if is_short and not any(isinstance(item, dict | list) for item in (*before, *after)):
        if len(before) != len(after) or not all(map(same_scalar, before, after, [(*path, 0)] * len(after))):
            edits.append(Edit(path, before, after))
        return
    old, new = canonical_items(before), canonical_items(after)
    in_old, in_new = set(old), set(new)
    i = j = 0
    while i < len(old) or j < len(new):
        if j == len(new) or (i < len(old) and old[i] not in in_new and new[j] in in_old):
            edits.append(Edit((*path, i), before[i], ABSENT))
            i += 1
        elif i == len(old) or (new[j] not in in_old and old[i] in in_new):
            edits.append(Edit((*path, j), ABSENT, after[j]))
            j += 1
        else:
            if old[i] != new[j]:
                _compare(before[i], after[j], (*path, j), edits)
            i, j = i + 1, j + 1


def key_by_key(edit: Edit) -> list[Edit]:
    """An edit that adds or removes a whole map, as one edit for each key. Empty for any other."""
    if edit.before is ABSENT and isinstance(edit.after, dict):
        return find_edits({}, edit.after, edit.path)
    if edit.after is ABSENT and isinstance(edit.before, dict):
        return find_edits(edit.before, {}, edit.path)
    return []


def is_secret(value: dict[str, Any]) -> bool:
    """Whether this map is a Secret, and not just a reference to one."""
    return value.get("kind") == "Secret" and ("metadata" in value or "data" in value or "stringData" in value)


def with_item_kinds(value: dict[str, Any]) -> dict[str, Any]:
    """The server names the kind of a SecretList, and not that of its items."""
    if value.get("kind") != "SecretList" or type(items := value.get("items")) is not list:
        return value
    return value | {"items": [item | {"kind": "Secret"} if type(item) is dict else item for item in items]}


def is_shown_of_secret(path: Path) -> bool:
    """Whether a Secret's field may be shown. Annotations may not: kubectl and kopf copy the object there."""
    return path[0] in _SHOWN_OF_SECRET or (
        len(path) > 1 and path[0] == "metadata" and path[1] in _SHOWN_METADATA
    )


def hide_secret(edits: list[Edit], depth: int = 0) -> Iterator[Edit]:
    """Mark the edits that hold values of the Secret that stands `depth` segments down their paths."""
    for edit in edits:
        inside = edit.path[depth:]
        if len(inside) < 3 and (parts := key_by_key(edit)):
            yield from hide_secret(parts, depth)
        else:
            yield edit._replace(hidden=edit.hidden or not is_shown_of_secret(inside))
