"""The changes behind the `with_...` methods. They change a private copy in place, and check their arguments.

An overlay is a strategic merge, as the API server does it to a pod template. Checksums are a stored format.
"""

import hmac
import math
import re
from collections import deque
from collections.abc import Iterable
from typing import Any

from reconcilekit._diff.compare import find_edits, item_key, key_values, merge_key, nano_units
from reconcilekit._kinds import normalise
from reconcilekit._kinds.table import SECRET
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import check_name, check_text, checked_ref, not_text
from reconcilekit._objects.paths import Obj, Path, dig, format_path, parse_path, remove
from reconcilekit._objects.plain import canonical, clone, to_plain
from reconcilekit._objects.reading import Source, as_list, repeated, sources
from reconcilekit._objects.text import clip, inert
from reconcilekit._pods.convert import CONTAINER_LISTS, check_shape
from reconcilekit._pods.privileges import raised_privilege
from reconcilekit._sets.marks import readable_name, short_hash
from reconcilekit._sets.policy import PREFIX, read_policy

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


_PATCH, _RETAIN = "$patch", "$retainKeys"
_PARTS = ("metadata", "spec")


def overlaid(pod: Obj, overlay: Obj, allow: Iterable[str] | None) -> Obj:
    for name in overlay.keys() - {*_PARTS, "apiVersion", "kind"}:
        raise _error((name,), "a pod template has only metadata and spec")
    patch = {name: overlay[name] for name in _PARTS if overlay.get(name) is not None}
    normalise.check_wire_names(patch, even_unset=True)  # each None of a to_dict() would remove a field
    merged: Obj = _merge(clone(pod), patch, ())
    check_shape(merged)
    _check_images(pod, merged)
    if allow is not None:
        _check_allowed(pod, merged, [allow] if isinstance(allow, str) else list(allow))
    elif path := raised_privilege(pod, merged):
        raise _error(
            path, "raises the pod's privileges. To permit that, pass allow= with all that may change"
        )
    return merged


def _check_images(pod: Obj, merged: Obj) -> None:
    """A new container with no image is a misspelt name. One that had none may get its image later."""
    everyone = containers_of(pod)
    for group in CONTAINER_LISTS:
        imageless = [each.get("name") for each in pod["spec"].get(group) or () if not each.get("image")]
        for container in merged["spec"].get(group) or ():
            if container.get("image") or container.get("name") in imageless:
                continue
            is_known = any(each.get("name") == container.get("name") for each in everyone)
            problem = (
                "is left with no image, or is in the wrong list" if is_known else "is new, and has no image"
            )
            raise InputError(
                f"overlay: the container {listed([container])} {problem}. The template has: {listed(everyone)}"
            )


def _merge(base: Any, patch: Any, path: Path) -> Any:
    if isinstance(patch, dict):
        return _merge_map(base, patch, path)
    if not isinstance(patch, list):
        return patch
    base = base if isinstance(base, list) else []
    if path[-2:] == ("metadata", "finalizers"):
        if not all(isinstance(name, str) for name in (*base, *patch)):
            raise _error(path, "must be a list of texts")
        return _in_server_order(base, patch)
    if fields := merge_key(path):
        return _merge_items(base, patch, fields[0], path)  # a strategic merge key has one field
    return [_merge(None, item, (*path, index)) for index, item in enumerate(patch)]


def _merge_map(base: Any, patch: Obj, path: Path) -> Obj | None:
    directive = _directive(patch, path)
    if directive == "delete":
        return {} if isinstance(base, dict) else None
    merged: Obj = base if isinstance(base, dict) and directive != "replace" else {}
    if _RETAIN in patch:
        retained = patch[_RETAIN]
        stated = [name for name, value in patch.items() if value is not None and not name.startswith("$")]
        if not isinstance(retained, list) or any(name not in retained for name in stated):
            raise _error((*path, _RETAIN), "must be a list that names every field beside it")
        merged = {name: value for name, value in merged.items() if name in retained}
    for name, value in patch.items():
        if name in (_PATCH, _RETAIN):
            continue
        if name.startswith("$"):
            raise _error((*path, name), f"the only directives are {_PATCH} and {_RETAIN}")
        merged[name] = _merge(merged.get(name), value, (*path, name))
        if merged[name] is None:
            del merged[name]
    return merged


def _merge_items(base: list[Any], patch: list[Any], key: str, path: Path) -> list[Any]:
    changes = []
    for index, item in enumerate(patch):
        directive = _directive(item, (*path, index)) if isinstance(item, dict) else None
        if directive == "replace":
            base = []
        elif _key_of(item, key) is None:
            raise _error((*path, index), f"must be a map with a {key}, by which the list is merged")
        elif directive == "delete":
            base = [other for other in base if _key_of(other, key) != item[key]]
        else:
            changes.append(item)
    # A key may repeat, as a port does for TCP and UDP. A change goes to the first item that has it.
    groups: dict[Any, list[Any]] = {}
    for item in base:
        groups.setdefault(_key_of(item, key), []).append(item)
    order = _in_server_order(list(groups), [item[key] for item in changes])
    is_fresh = not base
    for item in changes:
        place, group = (*path, item_key(item, (key,))), groups.setdefault(item[key], [])
        if is_fresh or not group:
            group.append(_merge_map(None, item, place))
        else:
            group[0] = _merge_map(group[0], item, place)
    return [item for name in order for item in groups[name]]


def _in_server_order(present: list[Any], patched: list[Any]) -> list[Any]:
    """The patch's items keep its order. Another item goes before one of them only if it stood before it."""
    position = {name: index for index, name in enumerate(present)}
    named = dict.fromkeys(patched)
    others = deque(name for name in position if name not in named)
    order = []
    for name in named:
        while others and position[others[0]] < position.get(name, -1):
            order.append(others.popleft())
        order.append(name)
    return [*order, *others]


def _key_of(item: Any, key: str) -> Any:
    value = item.get(key) if isinstance(item, dict) else None
    return value if isinstance(value, str | int) else None


def _directive(patch: Obj, path: Path) -> str | None:
    directive: str | None = patch.get(_PATCH)
    if directive not in (None, "replace", "delete"):
        raise _error((*path, _PATCH), "must be replace or delete")
    return directive


def _check_allowed(before: Obj, after: Obj, allow: list[str]) -> None:
    """Judge the result, not the overlay: a directive can remove what it does not name."""
    before, after = clone(before), clone(after)
    for path in map(parse_path, allow):
        remove(before, path)
        remove(after, path)
    for edit in find_edits(_without_empty(before), _without_empty(after)):
        if edit.reorder and edit.path == ("spec", "containers"):
            continue  # containers start together, and an overlay that names two may swap them
        allowed = clip(", ".join(allow), 500) or "nothing"
        lacks_star = allow and "[" not in allowed and "[" in format_path(edit.path)
        hint = ". Every item of a list is written [*]" if lacks_star else ""
        raise _error(edit.path, f"may not be changed. Allowed: {allowed}{hint}")


def _without_empty(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_empty(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {name: _without_empty(item) for name, item in value.items()}
    # An empty selector matches everything, so it must not count as absent.
    return {
        name: item
        for name, item in kept.items()
        if item not in (None, {}, []) or name in ("labelSelector", "namespaceSelector")
    }


def _error(path: Path, problem: str) -> InputError:
    return InputError(f"overlay: {clip(format_path(path), 300)}: {problem}")


_SHORTEST_KEY = 16
_CONTENT = ("data", "stringData", "binaryData")


def checksums(objects: tuple[Any, ...], key: str | bytes | None, namespace: str | None) -> dict[str, str]:
    """One annotation for each object, so that a diff says which of them changed."""
    annotations: dict[str, str] = {}
    seen: dict[str, Source] = {}
    for source in sources([obj for given in objects for obj in as_list(given)]):
        with source:
            obj = source.copy()
            ref = checked_ref(obj)
            if ref[:2] == SECRET:
                home = ref.namespace or namespace
                checksum = _secret_checksum(_content(obj), ref.name, home, key)
            elif ref[:2] == ("", "ConfigMap"):
                checksum = short_hash(canonical(_content(obj)))
            else:
                raise InputError("only a ConfigMap or a Secret has a checksum")
        name = PREFIX + readable_name(f"checksum-{ref.kind}-{ref.name}", short_hash(ref.name.encode(), 8))
        if seen.setdefault(name, source) is not source:
            raise repeated(ref, seen[name], source)
        annotations[name] = f"v1:{checksum}"
    return annotations


def _content(obj: Obj) -> list[Obj]:
    """What a pod would see, however it is spelt."""
    normalise.drop_nulls(obj, (), built_in=True)
    (normalise.secret if obj["kind"] == "Secret" else normalise.config_map)(obj)
    policy = read_policy(obj)
    paths = policy.ignore + policy.initial
    is_left_to_others = policy.create_only or any(path[0] in _CONTENT for path in paths)
    lacks_values = any(name not in obj.get("data", {}) for name in policy.generate)
    if lacks_values or ((is_left_to_others or policy.generate) and not obj["metadata"].get("uid")):
        raise InputError(
            "its content is generated or left to others, so only the cluster knows it. "
            "Reconcile it first, then pass the live object"
        )
    return [obj.get("data", {}), obj.get("binaryData", {})]


def _secret_checksum(content: list[Obj], name: str, namespace: str | None, key: str | bytes | None) -> str:
    """An HMAC under the caller's key, because whoever reads a pod can try passwords against any checksum that
    is computed from public input alone. A salt does not stop that, and a slow hash only delays it.
    """
    secret_key = key.encode(errors="surrogatepass") if isinstance(key, str) else key
    if not isinstance(secret_key, bytes) or len(secret_key) < _SHORTEST_KEY:
        raise InputError(
            f"key: a Secret's checksum needs at least {_SHORTEST_KEY} random bytes, kept secret and the same "
            "after a restart. Without them, whoever reads the pod could guess a password from it"
        )
    if not namespace:
        # Without a namespace, a tenant could have us checksum guesses and compare them with another's pod.
        raise InputError(
            "namespace: a Secret's checksum is bound to it. Pass namespace=, or set the Secret's"
        )
    check_name("namespace", namespace)
    message = canonical(["reconcilekit checksum v1", namespace, name, content])
    return hmac.new(secret_key, message, "sha256").hexdigest()[:32]
