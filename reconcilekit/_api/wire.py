"""Encoding request bodies and URLs, and decoding replies."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlencode

import orjson

from reconcilekit._objects.errors import InputError, UnreachableError
from reconcilekit._objects.nesting import readable, was_cut
from reconcilekit._objects.paths import Obj

# An apply body is parsed as YAML, which rejects or folds these when they stand bare, and which rejects
# the surrogate pairs that `json.dumps` writes for emoji.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_LONGEST_LINE = 64 * 2**20


def encode(body: Any) -> bytes:
    encoded = orjson.dumps(body)
    if was_cut(encoded):  # writing it back would destroy what was cut off
        raise InputError("the live object is nested too deeply to be written back")
    if encoded.isascii() and b"\x7f" not in encoded:
        return encoded
    return _UNSAFE_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", encoded.decode()).encode()


def decode(data: bytes, what: str) -> Obj:
    try:
        document = orjson.loads(data)
    except orjson.JSONDecodeError:
        try:
            document = orjson.loads(readable(data))
        except orjson.JSONDecodeError:
            document = None
    if not isinstance(document, dict):
        raise UnreachableError(f"The reply to {what} is not a JSON object. Is this a Kubernetes API server?")
    return document


def lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Whole lines only: a resume brings a cut one again."""
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        if b"\n" in chunk:
            *whole, rest = pending.split(b"\n")
            pending = rest
            yield from (bytes(line) for line in whole if line.strip())
        elif len(pending) > _LONGEST_LINE:
            raise UnreachableError(f"The watch sent a line of over {_LONGEST_LINE >> 20} MiB.")
    if pending.strip():
        raise UnreachableError("The watch ended inside an event.")


def target(path: str, query: Mapping[str, Any] | None) -> str:
    given = {name: value for name, value in (query or {}).items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path
