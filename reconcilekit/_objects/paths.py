"""Paths to fields, written `spec.containers[name=main].env[0]` or `metadata.labels["a.b/c"]`."""

import json
import re
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any, Final, TypeAlias

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.text import clip, inert


class _Marker(Enum):
    ABSENT = "absent"
    EVERY = "*"


ABSENT: Final = _Marker.ABSENT
EVERY: Final = _Marker.EVERY

Obj: TypeAlias = dict[str, Any]
# The user's function from an owner to its children. It gets an Obj, which it may annotate as a TypedDict.
Children: TypeAlias = Callable[[Any], Any] | Callable[[Any, Any], Any]
ItemKey: TypeAlias = tuple[tuple[str, Any], ...]
Segment: TypeAlias = str | int | ItemKey | _Marker
Path: TypeAlias = tuple[Segment, ...]

# The one built-in list key that has a default.
KEY_DEFAULTS: Final = {"protocol": "TCP"}

_BARE_NAME = re.compile(r"[A-Za-z0-9_$-]+")
_BARE_VALUE = re.compile(r"[\w./:@-]+", re.ASCII)
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_PAIR = rf'([\w$-]+)=({_QUOTED}|[^\],"]+)'
_SEGMENT = re.compile(
    rf"(?:^|\.)(?P<name>[^.\[\]\s,\"]+)|\[(?:(?P<quoted>{_QUOTED})|(?P<index>\d{{1,9}}|\*)"
    rf"|(?P<key>{_PAIR}(?:,{_PAIR})*))\]"
)


def format_path(path: Path) -> str:
    parts = []
    for segment in path:
        if isinstance(segment, str):
            parts.append(f".{segment}" if _BARE_NAME.fullmatch(segment) else f"[{_quote(segment)}]")
        elif isinstance(segment, tuple):
            pairs = [pair for pair in segment if pair not in KEY_DEFAULTS.items()] or segment
            parts.append(f"[{','.join(f'{inert(field)}={_key_value(value)}' for field, value in pairs)}]")
        else:
            parts.append("[*]" if segment is EVERY else f"[{segment}]")
    return "".join(parts).removeprefix(".")


def _quote(text: str) -> str:
    return inert(json.dumps(text, ensure_ascii=False))


def _key_value(value: Any) -> str:
    return str(value) if _BARE_VALUE.fullmatch(str(value)) else _quote(str(value))


def parse_path(text: str) -> Path:
    """The reverse of `format_path`. `[*]` stands for every item or key."""
    path: list[Segment] = []
    position = 0
    try:
        while match := _SEGMENT.match(text, position):
            path.append(_segment(match))
            position = match.end()
    except ValueError:
        position = -1
    if not path or position != len(text):
        example = 'spec.containers[name=main].image or metadata.labels["a.b/c"]'
        raise InputError(f"{clip(text, 200)!r} is not a field path. Write it like {example}")
    return tuple(path)


def _segment(match: re.Match[str]) -> Segment:
    if "*" in (match["name"], match["index"]):
        return EVERY
    if match["key"]:
        pairs = re.findall(_PAIR, match["key"])
        return tuple((field, json.loads(value) if value[0] == '"' else value) for field, value in pairs)
    if match["index"]:
        return int(match["index"])
    return str(match["name"] or json.loads(match["quoted"]))


def _has_key(item: Any, key: ItemKey) -> bool:
    return isinstance(item, dict) and all(
        str(item.get(field, KEY_DEFAULTS.get(field))) == str(value) for field, value in key
    )


def slots(container: Any, segment: Segment) -> list[Any]:
    """The keys or indexes of `container` that one segment selects."""
    if isinstance(container, dict):
        if segment is EVERY:
            return list(container)
        return [segment] if isinstance(segment, str) and segment in container else []
    if not isinstance(container, list):
        return []
    if isinstance(segment, tuple):
        return [index for index, item in enumerate(container) if _has_key(item, segment)]
    if segment is EVERY:
        return list(range(len(container)))
    return [segment] if isinstance(segment, int) and segment < len(container) else []


def locate(value: Any, path: Path) -> Iterator[tuple[Any, Any]]:
    """Each container and slot that a path selects."""
    for slot in slots(value, path[0]):
        if len(path) == 1:
            yield value, slot
        else:
            yield from locate(value[slot], path[1:])


def lookup(value: Any, path: Path, default: Any = ABSENT) -> Any:
    for segment in path:
        found = slots(value, segment)
        if not found:
            return default
        value = value[found[0]]
    return value


def dig(value: Any, *names: str) -> Any:
    """The value under nested keys, or None."""
    for name in names:
        if not isinstance(value, dict):
            return None
        value = value.get(name)
    return value


def maps_in(value: Any) -> list[Obj]:
    """The maps in a list. Anything else is left for the server to reject."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def remove(value: Any, path: Path) -> None:
    """Delete in place whatever the path selects."""
    for container, slot in reversed(list(locate(value, path))):
        del container[slot]
