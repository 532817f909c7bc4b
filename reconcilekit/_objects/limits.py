"""Limits on input, each far above the 3 MiB an object that the API server takes, and on the depth of replies.

The server stores thousands of levels. orjson writes 254 and reads 1,024, so we cut such an object short, or it
would cost us the list or the watch that it came in. What we apply has 128 levels at most, and is never cut.
"""

import re
from typing import Any

import orjson

from reconcilekit._objects.paths import Obj

MAX_DEPTH = 128
MAX_OBJECT_VALUES = 1_000_000
MAX_OBJECT_SIZE = 16 * 2**20  # characters of text, plus one for each value
# Of all the objects of one call together.
MAX_OBJECTS = 100_000
MAX_TOTAL_VALUES = 5_000_000
MAX_TOTAL_SIZE = 128 * 2**20
MAX_FILE_BYTES = 64 * 2**20
MAX_ALIAS_VALUES = 1_000_000  # what the aliases of one file may expand to
MAX_ALIAS_SIZE = 64 * 2**20


CUT = "\0reconcilekit: nested too deeply"  # stands in place of what was cut off
_CUT_JSON = orjson.dumps(CUT)
_KEPT_OF_TEXT, _KEPT_OF_FIELD = 1000, 160
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')


def readable(text: bytes) -> bytes:
    """JSON text that is shallow enough to be parsed."""
    parts, depth, kept_from = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _KEPT_OF_TEXT + 1:
                parts += [text[kept_from : token.start()], _CUT_JSON]
        elif token[0] in (b"]", b"}"):
            depth -= 1
            if depth == _KEPT_OF_TEXT:
                kept_from = token.end()
    return b"".join([*parts, text[kept_from:]])


def shallow(obj: Obj) -> Obj:
    """An object that can be serialised. Each top-level field is judged alone, so a deep status cuts no spec."""
    deep = [name for name, value in obj.items() if not _is_serialisable(value)]
    return obj | {name: _cut(obj[name], _KEPT_OF_FIELD) for name in deep} if deep else obj


def was_cut(text: bytes) -> bool:
    return _CUT_JSON in text


def _is_serialisable(value: Any) -> bool:
    try:
        orjson.dumps([[[[value]]]])  # with room for the levels that callers put around it
    except orjson.JSONEncodeError:
        return False
    return True


def _cut(value: Any, levels: int) -> Any:
    if not isinstance(value, dict | list):
        return value
    if not levels:
        return CUT
    if isinstance(value, list):
        return [_cut(item, levels - 1) for item in value]
    return {key: _cut(item, levels - 1) for key, item in value.items()}
