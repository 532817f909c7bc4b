"""The changes behind the `with_...` methods. They change a private copy in place, and check their arguments."""

import math
import re
from typing import Any

from reconcilekit._diff.equality import nano_units
from reconcilekit._diff.lists import key_values, merge_key
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import check_text, not_text
from reconcilekit._objects.paths import Obj, dig, format_path
from reconcilekit._objects.plain import to_plain
from reconcilekit._objects.text import clip, inert
from reconcilekit._pods.source import CONTAINER_LISTS

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_WORD = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_DNS_PART = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){_DNS_PART}(?:\.{_DNS_PART})*/)?{_WORD}")
_LONGEST_DEADLINE = 2**31 - 1


def containers_of(pod: Obj) -> list[Obj]:
    return [container for group in CONTAINER_LISTS for container in pod["spec"].get(group) or ()]


def listed(items: list[Obj]) -> str:
    return inert(clip(", ".join(str(item.get("name")) for item in items), 500)) or "none"


def container_in(pod: Obj, name: str | None) -> Obj:
    """The named container, or the default one. Position cannot choose: an overlay adds containers in front."""
    everyone = containers_of(pod)
    main: list[Obj] = pod["spec"]["containers"]
    if name is None:
        name = dig(pod, "metadata", "annotations", _DEFAULT_CONTAINER)
        if name is None and len(main) > 1:
            raise InputError(f"container: say which one. The template has: {listed(everyone)}")
    found = main if name is None else [container for container in everyone if container.get("name") == name]
    if len(found) != 1:
        problem = "several are" if found else "none is"
        raise InputError(f"container: {problem} named {_shown(name)}. The template has: {listed(everyone)}")
    return found[0]


def as_map(field: str, given: Any) -> Obj:
    value = to_plain(given)
    if not isinstance(value, dict):
        raise InputError(f"{field}: must be a map or a model, not {type(given).__name__}")
    return value


def as_maps(field: str, given: Any) -> list[Obj]:
    if not isinstance(given, list | tuple):
        raise InputError(f"{field}: must be a list, not {type(given).__name__}")
    return [as_map(f"{field}[{index}]", item) for index, item in enumerate(given)]


def child(parent: Obj, name: str) -> Obj:
    found: Obj = parent.get(name) or {}
    parent[name] = found
    return found


def store(parent: Obj, name: str, value: Any) -> None:
    """An empty value removes the field."""
    if value:
        parent[name] = value
    else:
        parent.pop(name, None)


def update(parent: Obj, name: str, changes: Obj) -> None:
    merged = (parent.get(name) or {}) | changes
    store(parent, name, {key: value for key, value in merged.items() if changes.get(key, "") is not None})


def put(parent: Obj, name: str, item: Obj, key: str = "name", *, first: bool = False) -> None:
    """Replace the item that has the same key, where it stands, or else add one."""
    items = parent[name] = parent.get(name) or []
    places = [index for index, other in enumerate(items) if other.get(key) == item[key]]
    if places:
        items[places[-1]] = item  # of two variables with one name, the last counts
    else:
        items.insert(0 if first else len(items), item)


def add_new(parent: Obj, name: str, items: list[Obj]) -> None:
    present = parent.get(name) or []
    for item in items:
        if item not in present:
            present.append(item)
    store(parent, name, present)


def set_spread(spec: Obj, constraints: list[Obj]) -> None:
    """The server refuses two constraints with the same key."""
    field = "topologySpreadConstraints"
    fields = merge_key((field,)) or ()
    by_key = {key_values(item, fields): item for item in (*(spec.get(field) or ()), *constraints)}
    store(spec, field, list(by_key.values()))


def set_words(container: Obj, field: str, words: Any) -> None:
    if not isinstance(words, list | tuple):
        raise InputError(f'{field}: must be a list of words, such as ["sh", "-c", "date"]')
    words = to_plain([str(word) if hasattr(word, "__fspath__") else word for word in words])
    for index, word in enumerate(words):
        if not isinstance(word, str):
            raise not_text(f"{field}[{index}]", word)
    store(container, field, words)


def set_env(container: Obj, variables: Any) -> None:
    for name, value in as_map("env", variables).items():
        if not name or "=" in name:
            raise InputError("env: a variable's name may not be empty, nor contain '='")
        if value is None:
            store(container, "env", [item for item in container.get("env") or () if item.get("name") != name])
        elif isinstance(value, str | dict):
            put(container, "env", {"name": name, "value" if isinstance(value, str) else "valueFrom": value})
        else:
            raise not_text(format_path(("env", name)), value)


def set_quantities(container: Obj, field: str, given: Any) -> None:
    amounts = as_map(field, given)
    for name, amount in amounts.items():
        if amount is not None and ((nanos := nano_units(amount)) is None or nanos < 0):
            raise InputError(f"{format_path((field, name))}: must be a quantity, such as 250m or 2Gi")
    texts = {name: None if amount is None else str(amount) for name, amount in amounts.items()}
    update(child(container, "resources"), field, texts)
    store(container, "resources", container["resources"])


def set_texts(parent: Obj, field: str, given: Any) -> None:
    """For labels, annotations and a node selector."""
    texts, are_labels = as_map(field, given), field != "annotations"
    for key, value in texts.items():
        place = clip(format_path((field, key)), 400)
        if not _KEY.fullmatch(key if are_labels else key.lower()):
            raise InputError(f"{place}: not a valid key, such as tier or example.com/tier")
        if not isinstance(value, str | None):
            raise not_text(place, value)
        if are_labels and value and not re.fullmatch(_WORD, value):
            raise InputError(f"{place}: must be at most 63 letters and digits, with '-', '_' or '.' between")
    update(parent, field, texts)


def mount(pod: Obj, container: str | None, volume: str, path: str, read_only: bool, sub_path: str) -> None:
    volumes = pod["spec"].get("volumes") or []
    check_text("path", path)
    if not any(other.get("name") == volume for other in volumes):
        raise InputError(f"volume: none is named {_shown(volume)}. The template has: {listed(volumes)}")
    entry: Obj = {"name": volume, "mountPath": path}
    store(entry, "readOnly", bool(read_only))
    store(entry, "subPath", sub_path)
    put(container_in(pod, container), "volumeMounts", entry, "mountPath")


def add_container(pod: Obj, group: str, container: Obj, *, first: bool = False) -> None:
    for field in ("name", "image"):
        check_text(f"the container's {field}", container.get(field))
    name = container["name"]
    for other_group in CONTAINER_LISTS:
        if other_group != group and any(c.get("name") == name for c in pod["spec"].get(other_group) or ()):
            raise InputError(f"the container's name: spec.{other_group} has a {_shown(name)} already")
    put(pod["spec"], group, container, first=first)


def whole_seconds(field: str, seconds: Any) -> int:
    if (
        isinstance(seconds, bool)
        or not isinstance(seconds, int | float)
        or not 0 < seconds <= _LONGEST_DEADLINE
    ):
        raise InputError(f"{field}: must be a positive number of seconds, under 2**31")
    return math.ceil(seconds)


def _shown(name: object) -> str:
    return clip(repr(name), 100)
