"""Making other people's text safe to show. The server and its webhooks may quote secret values that they refuse."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

# Controls, line separators, bidirectional overrides and lone surrogates.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SHORT_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}


def inert(text: str) -> str:
    """Spell out every character that a terminal or a log would act on."""
    if text.isprintable():
        return text
    return _ACTIVE.sub(lambda m: _SHORT_ESCAPES.get(m[0]) or f"\\u{ord(m[0]):04x}", text)


def clip(text: str, limit: int) -> str:
    """At most `limit` characters, ending in an ellipsis when some were cut."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def clip_bytes(text: str, limit: int) -> str:
    """At most `limit` bytes of UTF-8, never cut inside a character."""
    encoded = text.encode()
    if len(encoded) <= limit:
        return text
    return encoded[: limit - 3].decode(errors="ignore") + "…" if limit >= 3 else ""


HIDDEN = "(hidden)"
_SHORTEST = 4  # a shorter value would match everywhere, and so give itself away
_FRAGMENT = 10  # whoever quotes a value may have cut it, so any run of this many characters counts
_holders: ContextVar[tuple[Any, ...]] = ContextVar("reconcilekit_secret_holders", default=())


@contextmanager
def concealing(*holders: Any) -> Iterator[None]:
    """Inside the block, `scrub` hides the secret values of these objects."""
    token = _holders.set((*_holders.get(), *holders))
    try:
        yield
    finally:
        _holders.reset(token)


def scrub(text: str) -> str:
    """Call it before a text is cut or escaped."""
    spellings = {each for value in _values(list(_holders.get())) for each in _spellings(value) if each}
    if not spellings:
        return text
    fragments = {text[start : start + _FRAGMENT] for start in range(len(text) - _FRAGMENT + 1)}
    quoted = set()
    for value in spellings:
        if len(value) >= _FRAGMENT:
            quoted |= fragments.intersection(value[start : start + _FRAGMENT] for start in range(len(value)))
        else:
            quoted.add(value if len(value) >= _SHORTEST else f'"{value}"')
    shown, end = [], -1
    lengths = sorted(set(map(len, quoted)), reverse=True)
    for start, character in enumerate(text):
        if length := next((n for n in lengths if text[start : start + n] in quoted), 0):
            shown += [HIDDEN] if start > end else []
            end = max(end, start + length)
        elif start >= end:
            shown.append(character)
    return "".join(shown)


def _values(value: Any, is_secret: bool = False) -> Iterator[str]:
    """A Secret's data, and any `stringData`, at any depth."""
    if isinstance(value, str) and is_secret:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _values(item, is_secret)
    elif isinstance(value, dict):
        for key, item in value.items():
            holds_secrets = key == "stringData" or (key == "data" and value.get("kind") == "Secret")
            yield from _values(item, is_secret or holds_secrets)


def _spellings(value: str) -> set[str]:
    texts = {value}
    with suppress(ValueError):
        texts.add(base64.b64decode(value, validate=True).decode())
    return {
        each for text in texts for each in (text, text.strip(), json.dumps(text, ensure_ascii=False)[1:-1])
    }
