"""Explaining why the server will not take an object, and not asking again until something changes."""

import base64
import contextlib
import json
import re
import threading
from collections.abc import Hashable, Sequence

from cachetools import TTLCache

from reconcilekit._clients.wire import is_schema_error
from reconcilekit._objects.errors import ApiError, Cause, RefusedError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.text import clip, inert
from reconcilekit._planning.changes import HIDDEN, Change

_IMMUTABLE = re.compile(r"immutable|(may not|cannot)( be)? change|updates to .*are forbidden", re.IGNORECASE)
# These are about the cluster as it is now, not about the object.
_CIRCUMSTANTIAL = ("already allocated", "denied request", "denied the request")
# The cluster's own rules can change too, so even the same input is tried again after this long.
_ASK_AGAIN_AFTER = 600
_MESSAGE_LIMIT = 400
_NAMED_AT_MOST = 8


def is_invalid(error: ApiError) -> bool:
    return error.status == 422 and not is_outdated(error)


def is_outdated(error: ApiError) -> bool:
    """Whether a guard failed. An apply with another object's UID gets 422, not 409."""
    return error.status == 409 or any(cause.field == "metadata.uid" for cause in error.causes)


def is_for_good(error: ApiError) -> bool:
    return (
        is_invalid(error) or is_schema_error(error) or error.status == 413 or "strict decoding" in str(error)
    )


def is_immutable(error: ApiError) -> bool:
    return any(_IMMUTABLE.search(cause.message[:400] + cause.message[-200:]) for cause in error.causes)


def refusal(ref: ObjectRef, error: ApiError, changes: Sequence[Change]) -> RefusedError:
    causes = [f"{cause.field}: {_shortened(cause.message)}" for cause in dict.fromkeys(error.causes)]
    message = "; ".join(causes[:_NAMED_AT_MOST]) or _shortened(str(error))
    if "already allocated" in message:
        message += ". If an object that has left the set holds it, prune that first"
    if changes:  # the server may name no more than "spec"
        message += (
            f". The plan changes {', '.join(clip(change.path, 200) for change in changes[:_NAMED_AT_MOST])}"
        )
    return immutable(ref, message) if is_immutable(error) else RefusedError(f"{ref}: refused: {message}")


def immutable(ref: ObjectRef, why: str) -> RefusedError:
    advice = 'To delete and create it instead, give it the policy on_immutable="recreate"'
    return RefusedError(f"{ref}: refused: {why}. {advice}")


def _shortened(message: str) -> str:
    """The server may print a whole pod template in the middle of a sentence."""
    half = _MESSAGE_LIMIT // 2
    return message if len(message) <= _MESSAGE_LIMIT else f"{message[: half // 2]}…{message[-half:]}"


def without_values(error: ApiError, *secrets: Obj | None) -> ApiError:
    """The server and its webhooks may quote what they reject."""
    texts: set[str] = set()
    for secret in secrets:
        for encoded in filter(None, ((secret or {}).get("data") or {}).values()):
            texts.add(encoded)
            with contextlib.suppress(ValueError):
                plain = base64.b64decode(encoded).decode()
                texts |= {inert(plain), inert(plain.strip()), json.dumps(plain, ensure_ascii=False)[1:-1]}

    def hide(message: str) -> str:
        for text in sorted(filter(None, texts), key=len, reverse=True):
            # A value of a letter or two would match everywhere, and so give itself away.
            message = message.replace(text, HIDDEN) if len(text) > 3 else message.replace(f'"{text}"', HIDDEN)
        return message

    causes = [Cause(cause.field, hide(cause.message)) for cause in error.causes]
    return ApiError(hide(str(error)), error.status, error.reason, causes, error.retry_after)


class Refusals:
    """The last refusal of each object, with the circumstances that led to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: TTLCache[ObjectRef, tuple[Hashable, str]] = TTLCache(4096, _ASK_AGAIN_AFTER)

    def __contains__(self, ref: ObjectRef) -> bool:
        with self._lock:
            return ref in self._last

    def remember(self, ref: ObjectRef, circumstances: Hashable, error: RefusedError) -> None:
        if any(text in str(error) for text in _CIRCUMSTANTIAL):
            return
        with self._lock:
            self._last[ref] = (circumstances, str(error))

    def check(self, ref: ObjectRef, circumstances: Hashable) -> None:
        with self._lock:
            earlier, message = self._last.get(ref, (None, ""))
            if message and earlier == circumstances:
                raise RefusedError(message)
            self._last.pop(ref, None)
