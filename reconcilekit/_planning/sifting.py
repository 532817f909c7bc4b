"""Setting aside, without copying or normalising them, the desired objects that plainly are live already.

All of this is a shortcut. Whatever it cannot vouch for goes the long way, which gives the same plan.
"""

from binascii import b2a_base64
from typing import Any

from reconcilekit._objects.limits import MAX_OBJECT_VALUES

# The server never adds to these, so whatever else is in them was put there by someone.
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


def sift(live: list[Any], desired: list[Any], namespace: str) -> tuple[list[Any], list[Any]]:
    """What is left to compare. A desired object that is set aside leaves None, so the rest keep their numbers."""
    try:
        namesakes: dict[tuple[str, str], dict[str, list[Any]]] = {}
        for obj in live:
            metadata = obj["metadata"]
            homes = namesakes.setdefault((obj["kind"], metadata["name"]), {})
            homes.setdefault(metadata.get("namespace") or "", []).append(obj)
        left, relevant, seen = list(desired), {}, set()
        for position, obj in enumerate(desired):
            metadata = obj["metadata"]
            name, home = (obj["kind"], metadata["name"]), metadata.get("namespace") or namespace
            homes = namesakes.get(name, {})
            found = (
                homes.get(home)
                or homes.get("")
                or (not home and [o for each in homes.values() for o in each])
                or ()
            )
            identity = id(found[0]) if found else (name, home)
            if identity in seen or "items" in obj:
                return live, desired
            seen.add(identity)
            if len(found) == 1 and contains(
                found[0], obj if "stringData" not in obj else _stored_secret(obj)
            ):
                left[position] = None
            else:
                relevant.update({id(candidate): candidate for candidate in found})
    except (TypeError, KeyError, AttributeError, ValueError):  # models, lists or bad input
        return live, desired
    return list(relevant.values()), left


def _stored_secret(obj: dict[str, Any]) -> dict[str, Any]:
    stored = dict(obj)
    texts = stored.pop("stringData").items()
    stored["data"] = obj.get("data", {}) | {
        key: b2a_base64(text.encode(), newline=False).decode() for key, text in texts
    }
    return stored if obj["kind"] == "Secret" else obj


def without_settled_bulk(live: dict[str, Any], desired: dict[str, Any]) -> dict[str, Any]:
    """A change of labels is no reason to copy a large spec."""
    settled = [
        name for name in ("spec", "data") if name in desired and contains(live.get(name), desired[name])
    ]
    return {name: value for name, value in desired.items() if name not in settled} if settled else desired
