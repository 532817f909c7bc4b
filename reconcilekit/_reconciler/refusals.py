"""Explaining why the server will not take an object, and not asking again until something changes."""

import re
import threading
from collections.abc import Hashable, Sequence

from cachetools import TTLCache

from reconcilekit._api.errors import is_allocated
from reconcilekit._diff.changes import Change
from reconcilekit._objects.errors import ApiError, RefusedError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.text import clip

_IMMUTABLE = re.compile(
    r"immutable|(may not|must not|can ?not|can't)( be)? (change|modif|update)|updates? to .*forbidden"
    r"|failed rule: self == oldSelf$",
    re.IGNORECASE,
)
# A freeze ends, and a number that may only grow is not immutable.
_CONDITIONAL = re.compile(
    r"\b(during|until|while|freeze|frozen|maintenance|temporar\w+|right now|at this time|at the moment"
    r"|decreas\w+|smaller|lower|shr[iu]nk|less than|downgrad\w+|only (grow|increase))\b",
    re.IGNORECASE,
)
# "cannot be changed without approval" sets a condition, and no list of such words would be complete.
_FOR_GOOD = re.compile(
    r"(changed|modified|updated)( after (its )?creation| once (it is )?(set|created))?\W*(\(HTTP \d+\))?$",
    re.IGNORECASE,
)
_DENIAL = re.compile(r"denied (?:the )?request:(.*)")
# The value that a cause quotes is the user's text, and may hold any word.
_VALUE = re.compile(r'^Invalid value: (?:"(?:[^"\\]|\\.)*"|[^{]*\{.*\}): ')
_SUBSCRIPT = re.compile(r"\[[^\]]*\]")
# The cluster's own rules can change too, so even the same input is tried again after this long.
_ASK_AGAIN_AFTER = 600
_MESSAGE_LIMIT = 400
_NAMED_AT_MOST = 8


class ImmutableError(RefusedError):
    """The server will not change a field of this object, and a new object could have the value."""


def is_immutable(error: ApiError, changes: Sequence[Change] = ()) -> bool:
    """Whether a refusal is about an immutable field. The server has no reason code for that, only words.

    A policy or a webhook may be refusing for now, or for any cause. So its denial must name a changed field.
    """
    if error.status not in (400, 403, 422):
        return False
    if denial := _DENIAL.search(str(error)):
        said = denial[1]
        names = {name for change in changes for name in re.findall(r"\w+", _SUBSCRIPT.sub("", change.path))}
        named = {name.lower() for name in names - {"metadata"}} & set(re.findall(r"\w+", said.lower()))
        if "immutable" not in said.lower():
            named = named - {"spec"} if _FOR_GOOD.search(said) else set()
        return bool(named) and _says_immutable(said)
    return any(_says_immutable(_VALUE.sub("", cause.message)) for cause in error.causes)


def _says_immutable(message: str) -> bool:
    words = message[:400] + " " + message[-200:]
    return bool(_IMMUTABLE.search(words)) and not _CONDITIONAL.search(words)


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
