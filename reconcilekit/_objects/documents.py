"""Reading YAML and JSON text as kubectl does, within limits.

Errors give the line, and never quote it: the line may hold a Secret's value.
"""

import base64
import binascii
import json
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import yaml
from yaml.events import (
    AliasEvent,
    DocumentStartEvent,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    SequenceStartEvent,
)

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.limits import MAX_ALIAS_SIZE, MAX_ALIAS_VALUES, MAX_DEPTH, MAX_FILE_BYTES
from reconcilekit._objects.text import clip, inert
from reconcilekit._objects.yaml_scalars import key_text, resolve

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_BETWEEN_JSON = re.compile(r"(?:\s|^---$|^---\r)*", re.MULTILINE)
# Left behind where files that each began with a byte order mark were joined.
_JOINED_MARK = re.compile("^\ufeff", re.MULTILINE)
_COMMON_SLIPS = (
    (r"^ *\t", "Indent with spaces, not tabs"),
    (r"^```", "Remove the Markdown fence"),
    (r"\{\{", "Is this a template that was not rendered?"),
)
_CHECK_INDENTATION = "Check the indentation and quotes there, and that the spaces are plain ones"
_TAG = "tag:yaml.org,2002:"
_RESOLVED_TAGS = frozenset(_TAG + name for name in ("int", "float", "bool", "null"))
_NO_KEY, _MERGE_KEY = object(), object()


def read_documents(content: bytes | str, source: str) -> list[Any]:
    """The documents of a YAML or JSON stream, less the empty ones. `source` names it in errors."""
    return [document for _, document in read_numbered_documents(content, source)]


def read_numbered_documents(content: bytes | str, source: str) -> list[tuple[int, Any]]:
    """As `read_documents`, each with the line that it starts on."""
    source = inert(source)
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{source}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    text = content if isinstance(content, str) else _decode(content, source)
    if "\ufeff" in text:
        text = _JOINED_MARK.sub("", text)
    if not text.lstrip().startswith(("{", "[", "//", "/*")):
        return _read_yaml(text, source)
    try:
        return _read_json(text, source)
    except json.JSONDecodeError as error:
        problem = f"{source}:{error.lineno}:{error.colno}: not valid JSON: {error.msg}"
        if text.startswith(("//", "/*"), error.pos):
            problem += ". JSON has no comments"
    try:
        return _read_yaml(text, source)  # YAML's flow style also starts with a brace
    except _YamlSyntaxError:
        raise InputError(problem) from None


def _decode(content: bytes, source: str) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line, encoding = error.object.count(b"\n", 0, error.start) + 1, error.encoding.upper()
    raise InputError(f"{source}:{line}: not valid {encoding} text. Save it as UTF-8")


def _is_object(fields: dict[str, Any]) -> bool:
    """Or a List. Where one of these repeats a key, two have run together, and the last would hide the first."""
    return "metadata" in fields or ("kind" in fields and "items" in fields)


def _given_twice(key: str, separator: str) -> str:
    return f"{inert(clip(key, 60))}: given twice in one object. Remove one, or put {separator} between two objects"


def _read_json(text: str, source: str) -> list[tuple[int, Any]]:
    def as_map(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        if len(fields) < len(pairs) and _is_object(fields):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{source}:{line}: {_given_twice(key, '`}, {`')}")
        return fields

    decoder = json.JSONDecoder(parse_float=resolve, parse_int=resolve, object_pairs_hook=as_map)
    documents = []
    position, line = 0, 1
    while (start := _BETWEEN_JSON.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        try:
            document, position = decoder.raw_decode(text, start)
        except RecursionError:
            raise InputError(f"{source}:{line}: nested deeper than the limit of {MAX_DEPTH} levels") from None
        documents.append((line, document))
        line += text.count("\n", start, position)
    return documents


class _YamlSyntaxError(InputError):
    pass


def _read_yaml(text: str, source: str) -> list[tuple[int, Any]]:
    try:
        return _Builder(source).build(text)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # the scanner reads ahead, and has a limit of its own
            raise InputError(f"{source}: nested deeper than the limit of {MAX_DEPTH} levels") from None
        mark, began = error.problem_mark, error.context_mark
        line = text.splitlines()[mark.line : mark.line + 1] if mark else []
        advice = next(
            (advice for slip, advice in _COMMON_SLIPS if re.search(slip, "".join(line))), _CHECK_INDENTATION
        )
        place = f":{mark.line + 1}:{mark.column + 1}" if mark else ""
        context = f" {error.context} that starts on line {began.line + 1}" if began else ""
        problem = f"{place}: not valid YAML: {error.problem}{context}. {advice}"
    except yaml.reader.ReaderError as error:
        problem = f": not valid YAML: {error.reason} (near position {error.position})"
    except UnicodeEncodeError:
        problem = ": not valid Unicode text"
    raise _YamlSyntaxError(source + inert(problem))


@dataclass(slots=True)
class _Anchored:
    value: Any
    values: int
    size: int


class _Builder:
    """Builds values from parser events, without recursion, and counts what aliases stand for."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._anchors: dict[str, _Anchored | None] = {}
        self._alias_values = self._alias_size = 0

    def build(self, text: str) -> list[tuple[int, Any]]:
        documents = []
        stack: list[tuple[Any, Any, Any, int, int]] = []
        container: Any = None
        key: Any = _NO_KEY
        value: Any
        values = size = 0
        # By the depth of an open map: its first repeated key, and the keys that only a merge has given it.
        repeats: dict[int, tuple[Any, str]] = {}
        inherited: dict[int, set[str]] = {}
        for event in iter(_Parser(text).get_event, None):
            kind = type(event)
            opening = event
            if kind is ScalarEvent:
                value = event.value
                values += 1
                size += len(value)
                if event.tag:
                    value = self._tagged(event)
                elif not event.style:
                    value = resolve(value)
                if event.anchor:
                    self._anchors[event.anchor] = _Anchored(value, 1, len(event.value))
                if value == "<<" and not event.style and key is _NO_KEY and type(container) is dict:
                    value = _MERGE_KEY
            elif kind is MappingStartEvent or kind is SequenceStartEvent:
                if len(stack) >= MAX_DEPTH:
                    raise self._error(event, f"nested deeper than the limit of {MAX_DEPTH} levels")
                if event.anchor:
                    self._anchors[event.anchor] = None
                stack.append((container, key, event, values, size))
                container, key = {} if kind is MappingStartEvent else [], _NO_KEY
                values += 1
                continue
            elif kind is MappingEndEvent or kind is SequenceEndEvent:
                value = container
                inherited.pop(len(stack), None)
                if (repeat := repeats.pop(len(stack), None)) and _is_object(value):
                    separator = "`---`" if len(stack) == 1 else "`- `"
                    raise self._error(repeat[0], _given_twice(repeat[1], separator))
                container, key, opening, values_before, size_before = stack.pop()
                if opening.anchor:
                    self._anchors[opening.anchor] = _Anchored(
                        value, values - values_before, size - size_before
                    )
            elif kind is AliasEvent:
                anchored = self._follow(event)
                value, values, size = anchored.value, values + anchored.values, size + anchored.size
            else:
                if kind is DocumentStartEvent:
                    self._anchors.clear()
                continue

            if container is None:
                if value is not None:
                    documents.append((opening.start_mark.line + 1, value))
            elif type(container) is list:
                container.append(value)
            elif key is _NO_KEY:
                key = value if type(value) is str or value is _MERGE_KEY else self._key(opening, value)
                if key in container:
                    if key in inherited.get(len(stack), ()):
                        inherited[len(stack)].remove(key)
                    else:
                        repeats.setdefault(len(stack), (opening, key))
            else:
                if key is _MERGE_KEY:
                    stated = set(container)
                    self._merge(opening, container, value)
                    inherited.setdefault(len(stack), set()).update(container.keys() - stated)
                else:
                    container[key] = value
                key = _NO_KEY
        return documents

    def _tagged(self, event: ScalarEvent) -> Any:
        if event.tag in _RESOLVED_TAGS:
            return resolve(event.value)
        if event.tag == _TAG + "binary":
            try:
                return base64.b64decode(event.value).decode()
            except (binascii.Error, ValueError):
                raise self._error(event, "a !!binary value must be base64 of UTF-8 text") from None
        return event.value

    def _follow(self, event: AliasEvent) -> _Anchored:
        if event.anchor not in self._anchors:
            raise self._error(event, "an alias with no anchor before it. Quote text that starts with *")
        anchored = self._anchors[event.anchor]
        if anchored is None:
            raise self._error(event, f"a cycle: the anchor {clip(str(event.anchor), 60)!r} contains itself")
        self._alias_values += anchored.values
        self._alias_size += anchored.size
        if self._alias_values > MAX_ALIAS_VALUES or self._alias_size > MAX_ALIAS_SIZE:
            limit = f"{MAX_ALIAS_VALUES:,} values or {MAX_ALIAS_SIZE >> 20} MiB"
            raise self._error(event, f"aliases expand past the limit of {limit}")
        return anchored

    def _key(self, event: Any, value: Any) -> str:
        if isinstance(value, int | float):
            return key_text(value)
        raise self._error(event, "a key must be text or a number. Is this a template that was not rendered?")

    def _merge(self, event: Any, into: dict[str, Any], merged: Any) -> None:
        # As in kubectl: the first of several maps wins, and a merge overrides the keys above it.
        for other in reversed(merged) if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise self._error(event, "`<<` merges only a map or a list of maps")
            into.update(other)

    def _error(self, event: Any, problem: str) -> InputError:
        return InputError(f"{self._source}:{event.start_mark.line + 1}: {problem}")
