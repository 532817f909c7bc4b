"""Explaining why the server will not take an object, and not asking again until something changes."""

import threading
from collections.abc import Hashable, Sequence

from cachetools import TTLCache

from reconcilekit._api.errors import is_allocated, is_immutable
from reconcilekit._diff.changes import Change
from reconcilekit._objects.errors import ApiError, RefusedError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.text import clip

# The cluster's own rules can change too, so even the same input is tried again after this long.
_ASK_AGAIN_AFTER = 600
_MESSAGE_LIMIT = 400
_NAMED_AT_MOST = 8


class ImmutableError(RefusedError):
    """The server will not change a field of this object, and a new object could have the value."""


def refusal(ref: ObjectRef, error: ApiError, changes: Sequence[Change]) -> RefusedError:
    causes = [f"{cause.field}: {_shortened(cause.message)}" for cause in dict.fromkeys(error.causes)]
    message = "; ".join(causes[:_NAMED_AT_MOST]) or _shortened(str(error))
    if is_allocated(error):
        message += ". If an object that has left the set holds it, reconcile with prune=True"
    if changes:  # the server may name no more than "spec"
        message += (
            f". The plan changes {', '.join(clip(change.path, 200) for change in changes[:_NAMED_AT_MOST])}"
        )
    return (
        immutable(ref, message)
        if is_immutable(error, changes)
        else RefusedError(f"{ref}: refused: {message}")
    )


def immutable(ref: ObjectRef, why: str) -> RefusedError:
    advice = 'To delete and create it instead, give it the policy on_immutable="recreate"'
    return ImmutableError(f"{ref}: refused: {why}. {advice}")


def _shortened(message: str) -> str:
    """The server may print a whole pod template in the middle of a sentence."""
    half = _MESSAGE_LIMIT // 2
    return message if len(message) <= _MESSAGE_LIMIT else f"{message[: half // 2]}…{message[-half:]}"


class Refusals:
    """The last refusal of each object, with the circumstances that led to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: TTLCache[ObjectRef, tuple[Hashable, type[RefusedError], str]] = TTLCache(
            4096, _ASK_AGAIN_AFTER
        )

    def __contains__(self, ref: ObjectRef) -> bool:
        with self._lock:
            return ref in self._last

    def remember(self, ref: ObjectRef, circumstances: Hashable, error: RefusedError) -> None:
        with self._lock:
            self._last[ref] = (circumstances, type(error), str(error))

    def check(self, ref: ObjectRef, circumstances: Hashable) -> None:
        with self._lock:
            earlier, kind, message = self._last.get(ref, (None, RefusedError, ""))
            if message and earlier == circumstances:
                raise kind(message)
            self._last.pop(ref, None)
