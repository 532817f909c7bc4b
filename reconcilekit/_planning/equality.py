"""When two values mean the same."""

from typing import Any

import orjson

from reconcilekit._objects.paths import Path
from reconcilekit._objects.plain import canonical
from reconcilekit._objects.quantity import nano_units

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
