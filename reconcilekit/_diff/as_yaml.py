"""Writing a frozen value as lines of YAML, one at a time, so that a caller who stops early pays for no more."""

import re
from collections.abc import Iterator
from typing import Any

import orjson

from reconcilekit._objects.frozen import FrozenMap
from reconcilekit._objects.text import inert
from reconcilekit._objects.yaml_scalars import resolve

# Text that needs no quotes, unless it spells a boolean or a number. Other readers take `12:30` for a number.
_PLAIN = re.compile(
    r"(?:[A-Za-z_/(]|--?[A-Za-z]|\d+[A-Za-z])(?:[\w./@=+,()-]|:(?=[\w/])| (?=[\w(-]))*", re.ASCII
)


def is_multi_line(value: Any) -> bool:
    return isinstance(value, str) and value.find("\n", 0, -1) >= 0


def yaml_lines(value: Any, label: str = "", indent: str = "", most: int | None = None) -> Iterator[str]:
    """`label` starts the first line, as `key:` or `-` does, and `indent` the others.

    `most` limits the lines of one text, so that a long file does not crowd out the fields after it.
    """
    if is_multi_line(value):
        lines = value.removesuffix("\n").split("\n")
        chomping = "+" if value.endswith("\n\n") else "" if value.endswith("\n") else "-"
        is_indented = value.lstrip("\n")[:1] == " "
        yield f"{label} |{'2' * is_indented}{chomping}".lstrip(" " * (not label))
        yield from ((indent or "  ") + inert(line) for line in lines[:most])
        if most is not None and len(lines) > most:
            yield f"{indent}… {len(lines) - most:,} more lines"
    elif value and isinstance(value, FrozenMap | tuple):
        is_item = label.endswith("-")  # an item's first field shares the line of its dash
        if label and not is_item:
            yield label
        start = f"{label} " if is_item else indent
        for name, item in _entries(value):
            yield from yaml_lines(item, start + name, f"{indent}  ", most)
            start = indent
    else:
        yield f"{label} {_scalar(value)}" if label else _scalar(value)


def _entries(value: FrozenMap | tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, tuple):
        return (("-", item) for item in value)
    # A list item's name comes first, as people write it.
    return ((f"{_scalar(key)}:", value[key]) for key in sorted(value, key=lambda key: key != "name"))


def _scalar(value: Any) -> str:
    if isinstance(value, FrozenMap | tuple):
        return "[]" if isinstance(value, tuple) else "{}"
    if isinstance(value, str) and _PLAIN.fullmatch(value) and resolve(value) is value:
        return value
    return inert(orjson.dumps(value).decode())
