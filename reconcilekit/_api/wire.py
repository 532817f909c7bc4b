"""Request bodies, URLs and error replies."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlencode

import orjson

from reconcilekit._objects.errors import ApiError, Cause, InputError, UnreachableError
from reconcilekit._objects.nesting import readable, was_cut
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._objects.secrets import scrub
from reconcilekit._objects.text import clip, inert

# An apply body is parsed as YAML, which rejects or folds these when they stand bare, and which rejects
# the surrogate pairs that `json.dumps` writes for emoji.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
# The server reports these as 500, although the fault is in the request.
_SCHEMA_ERRORS = (
    "failed to create typed patch object",
    "failed to convert new object",
    "failed to create manager",
)
RETIRED_VERSION = "request to convert CR to an invalid group/version"
_LASTING = ("request is too large", "larger than max", RETIRED_VERSION)
_LONGEST_LINE = 64 * 2**20
_MESSAGE_LIMIT = 2**16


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


def error_from_reply(status: int, headers: Mapping[str, str], data: bytes) -> ApiError:
    try:
        document = decode(data, "")
    except UnreachableError:
        document = {"message": clip(scrub(data[:800].decode(errors="replace").strip()), 200)}
    error = error_from_status(document | {"code": status})
    if (wait := headers.get("Retry-After", "")).isascii() and wait.isdigit():
        error.retry_after = float(wait)
    return error


def error_from_status(status: Obj) -> ApiError:
    code = status["code"] if isinstance(status.get("code"), int) else 500
    causes = [
        Cause(inert(clip(str(cause.get("field") or ""), 1000)), _text(cause.get("message")))
        for cause in maps_in(dig(status, "details", "causes"))
    ]
    wait = dig(status, "details", "retryAfterSeconds")
    message = f"{_text(status.get('message')) or 'no message'} (HTTP {code})"
    return ApiError(
        message,
        code,
        inert(clip(str(status.get("reason") or ""), 100)),
        causes,
        wait if isinstance(wait, int) else None,
    )


def _text(value: Any) -> str:
    return inert(clip(scrub(str(value or "")[: 2 * _MESSAGE_LIMIT]), _MESSAGE_LIMIT))


def is_schema_error(error: ApiError) -> bool:
    return error.status == 500 and str(error).startswith(_SCHEMA_ERRORS)


def is_passing(error: Exception) -> bool:
    """Whether the same request may well succeed a moment later."""
    if not isinstance(error, ApiError):
        return isinstance(error, UnreachableError)
    if is_schema_error(error) or any(text in str(error) for text in _LASTING):
        return False
    # A new quota refuses everything until its controller has counted.
    return error.status in (408, 429, 500, 502, 503, 504) or "status unknown for quota" in str(error)
