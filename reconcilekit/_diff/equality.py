"""When two values mean the same."""

import math
import re
from fractions import Fraction
from typing import Any

import orjson

from reconcilekit._objects.limits import MAX_OBJECT_VALUES
from reconcilekit._objects.paths import Path
from reconcilekit._objects.plain import canonical

_QUANTITY_MAPS = frozenset(
    {("resources", "limits"), ("resources", "requests"), ("overhead", "podFixed")}
    | {("spec", "hard"), ("spec", "capacity"), ("spec", "overhead")}
)
_ONLY_TEXT = frozenset({str})
_LIMIT_RANGE_MAPS = frozenset({"default", "defaultRequest", "max", "min", "maxLimitRequestRatio"})
_QUANTITY_FIELDS = frozenset({"sizeLimit", "divisor", "averageValue"})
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
        return orjson.dumps(one) == orjson.dumps(other) or canonical(one) == canonical(other)
    return True


def same_scalar(one: Any, other: Any, path: Path) -> bool:
    if one == other:
        return isinstance(one, bool) == isinstance(other, bool)
    if not _holds_quantity(path):
        return False
    amount = nano_units(one)
    return amount is not None and amount == nano_units(other)


def _holds_quantity(path: Path) -> bool:
    if not path:
        return False
    name, parent = path[-1], path[-2] if len(path) > 1 else None
    if parent in TEXT_MAPS:
        return False
    return (
        path[-3:-1] in _QUANTITY_MAPS
        or (parent in ("limits", "requests") and name in ("cpu", "memory", "storage"))
        or name in _QUANTITY_FIELDS
        or (parent in _LIMIT_RANGE_MAPS and path[-4:-3] == ("limits",))
        or (parent, name) == ("target", "value")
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
                    # A CRD's schema is most of its bulk. It is typed, so True cannot pass for 1 in it.
                    if key != "openAPIV3Schema" or found != value:
                        presents.append(found)
                        wanteds.append(value)
                elif (kind is not int and kind is not bool and kind is not float) or found != value:
                    return False
            if len(wanteds) > MAX_OBJECT_VALUES:
                return False
    except (KeyError, RecursionError):
        return False
    return True
