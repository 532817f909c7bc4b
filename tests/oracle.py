"""Judging a live object, and editing it at random, with none of the library's code."""

import base64
import copy

from kubernetes.utils import parse_quantity

IDENTITY = [("apiVersion",), ("kind",), ("metadata",), ("metadata", "name"), ("metadata", "namespace")]


def stored_form(obj):
    obj = copy.deepcopy(obj)
    for key, text in obj.pop("stringData", {}).items():
        obj.setdefault("data", {})[key] = base64.b64encode(text.encode()).decode()
    return obj


def holds(live, desired):
    """An oracle of its own: every desired value is live, and our list items are in order."""
    if isinstance(desired, dict):
        return isinstance(live, dict) and all(holds(live.get(key), value) for key, value in desired.items())
    if isinstance(desired, list):
        rest = iter(live or ())
        return all(any(holds(present, item) for present in rest) for item in desired)
    if live is None or live == desired:
        return live == desired or desired in ("", False, None)
    try:
        return parse_quantity(live) == parse_quantity(desired)
    except (ValueError, TypeError):
        return False


def places(desired, live, path=()):
    """Each desired value, by its path in the live object."""
    if path and path not in IDENTITY:
        yield path, live
    if isinstance(desired, dict):
        for key in desired.keys() & live.keys():
            yield from places(desired[key], live[key], (*path, key))
    elif isinstance(desired, list):
        for item in desired:
            index = next(i for i, present in enumerate(live) if holds(present, item))
            yield from places(item, live[index], (*path, index))


def random_edit(chance, desired, live):
    found = sorted(places(desired, live), key=lambda place: repr(place[0]))
    path, value = chance.choice(
        found or [(("metadata", "nothing"), "")]
    )  # a bare object gets an edit that fails
    pointer = "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in path)
    if isinstance(value, list) and len(value) > 1 and chance.random() < 0.8:
        return {"op": "replace", "path": pointer, "value": value[::-1]}
    if isinstance(value, dict | list) or chance.random() < 0.3:
        return {"op": "remove", "path": pointer}
    changed = (not value) if isinstance(value, bool) else value + 1 if isinstance(value, int) else "eHl6"
    return {"op": "replace", "path": pointer, "value": changed}
