"""Hiding secret values in other people's text. The server and its webhooks may quote what they refuse."""

import base64
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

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
