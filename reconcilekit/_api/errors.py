"""Reading the server's errors, and telling them apart. No other module looks at an error's text.

As in client-go, a predicate takes any exception and goes by status, reason and causes. Those in the
last section go by text, because the server offers nothing else for them.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from reconcilekit._api.wire import decode
from reconcilekit._diff.changes import Change
from reconcilekit._objects.errors import ApiError, Cause, UnreachableError
from reconcilekit._objects.hiding import scrub
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._objects.text import clip, inert

_MESSAGE_LIMIT = 2**16
# A refusal quotes the user's own text, which may hold any word. The value may be in JSON or in Go's syntax.
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"')
_VALUE = re.compile(rf'Invalid value: (?:{_QUOTED.pattern}|[^"])*?: ')


def error_from_reply(status: int, headers: Mapping[str, str], data: bytes) -> ApiError:
    document: Obj = {}
    with suppress(UnreachableError):
        document = decode(data, "")
    error = error_from_document(document | {"code": status})
    if (wait := headers.get("Retry-After", "")).isascii() and wait.isdigit():
        error.retry_after = float(wait)
    return error


def error_from_document(document: Obj) -> ApiError:
    """Only a Status is quoted. A tenant's kubeconfig may point at any server, whose pages are not theirs to read."""
    if document.get("kind") != "Status" or document.get("apiVersion", "v1") != "v1":
        document = {
            "code": document.get("code"),
            "message": "the reply is no Kubernetes Status, so it is not shown",
        }
    return error_from_status(document)


def error_from_status(status: Obj) -> ApiError:
    code = status["code"] if isinstance(status.get("code"), int) else 500
    causes = list(maps_in(dig(status, "details", "causes")))
    wait = dig(status, "details", "retryAfterSeconds")
    error = ApiError(
        f"{_text(status.get('message')) or 'no message'} (HTTP {code})",
        code,
        _name(status.get("reason"), 100),
        [Cause(_name(cause.get("field"), 1000), _cause_text(cause.get("message"))) for cause in causes],
        wait if isinstance(wait, int) else None,
    )
    error._kind = _name(dig(status, "details", "kind"), 100)
    error._cause_reasons = frozenset(_name(cause.get("reason"), 100) for cause in causes)
    return error


def reworded(error: ApiError, message: str) -> ApiError:
    return ApiError(message, error.status, error.reason, error.causes, error.retry_after)


@contextmanager
def ignoring(is_expected: Callable[[ApiError], bool]) -> Iterator[None]:
    """As `contextlib.suppress`, for the errors that one of the predicates below picks."""
    try:
        yield
    except ApiError as error:
        if not is_expected(error):
            raise


def _name(value: Any, limit: int) -> str:
    return inert(clip(str(value or ""), limit))


def _text(value: Any) -> str:
    return inert(clip(scrub(str(value or "")[: 2 * _MESSAGE_LIMIT]), _MESSAGE_LIMIT))


def _cause_text(value: Any) -> str:
    """The reason comes after the value, so a value that is too long goes, and not the end."""
    text = str(value or "")
    return _text(_VALUE.sub("Invalid value: …: ", text, count=1) if len(text) > _MESSAGE_LIMIT // 2 else text)


# By status, reason and causes.


def status_of(error: BaseException | None) -> int:
    """The HTTP status, or 0 if the error is no answer from the server."""
    return error.status if isinstance(error, ApiError) else 0


def is_forbidden(error: BaseException | None) -> bool:
    return status_of(error) == 403


def is_not_found(error: BaseException | None) -> bool:
    return status_of(error) == 404


def is_missing_object(error: ApiError) -> bool:
    """A 404 that is about the object. One for a kind that is not served, or from a proxy, names no kind."""
    return is_not_found(error) and bool(error._kind)


def is_conflict(error: BaseException | None) -> bool:
    """The name is taken, or a precondition failed."""
    return status_of(error) == 409


def is_already_exists(error: ApiError) -> bool:
    return error.reason == "AlreadyExists"


def is_outdated(error: ApiError) -> bool:
    """A precondition failed. An apply with another object's UID gets 422, not 409."""
    return is_conflict(error) or any(cause.field == "metadata.uid" for cause in error.causes)


def is_invalid(error: ApiError) -> bool:
    return error.status == 422 and not is_outdated(error)


def is_failed_test(error: ApiError) -> bool:
    """A JSON patch's test failed. An invalid value gets 422 too, but with causes."""
    return error.status == 422 and not error.causes


def is_unlistable(error: ApiError) -> bool:
    return error.status in (403, 404, 405)


def may_be_about_the_body(error: ApiError) -> bool:
    """Validation, admission or storage refused a write. Each may pick any of these statuses."""
    return error.status in (400, 403, 409, 412, 422, 500)


def is_over_limit(error: ApiError) -> bool:
    """A value is too long, or a list or map has too many entries."""
    return not error._cause_reasons.isdisjoint({"FieldValueTooLong", "FieldValueTooMany"})


def is_over_budget(error: ApiError) -> bool:
    """A disruption budget has no room for an eviction. A busy server answers with 429 too, but with no cause."""
    return "DisruptionBudget" in error._cause_reasons


def is_expired(error: BaseException) -> bool:
    """A watch cannot resume: its resourceVersion is too old or, after a restore of etcd, too new."""
    return isinstance(error, ApiError) and (
        error.status == 410
        or "ResourceVersionTooLarge" in error._cause_reasons
        or "required revision is a future revision" in str(error)  # Kubernetes 1.29 passes etcd's words on
    )


def is_rejected(error: BaseException) -> bool:
    """A 4xx that neither waiting nor a new list would mend."""
    return 400 <= status_of(error) < 500 and status_of(error) not in (408, 410, 429)


# By text. The server reports each of these with a general status, and with no reason or cause of its own.

_SCHEMA_ERRORS = (
    "failed to create typed patch object",
    "failed to convert new object",
    "failed to create manager",
)
_SUBSCRIPT = re.compile(r"\[[^\]]*\]")
_TOO_LARGE_FOR_ETCD = ("request is too large", "larger than max")


def _own_words(message: object) -> str:
    """A message without what it quotes, and without the diff that may follow its first line."""
    return _QUOTED.sub('""', str(message)).partition("\\n")[0]


def is_passing(error: BaseException) -> bool:
    """The same request may well succeed a moment later."""
    if not isinstance(error, ApiError):
        return isinstance(error, UnreachableError)
    if is_over_budget(error):
        return False
    is_too_large = any(text in _own_words(error) for text in _TOO_LARGE_FOR_ETCD)
    if is_too_large or is_schema_error(error) or is_retired_version(error) or _forbids_version(error):
        return False
    # A new quota forbids everything until its controller has counted.
    return error.status in (408, 429, 500, 502, 503, 504) or "status unknown for quota" in _own_words(error)


def is_for_good(error: ApiError) -> bool:
    """The fault is in the object, so sending it again would not help."""
    return (
        is_invalid(error) or is_schema_error(error) or error.status == 413 or "strict decoding" in str(error)
    )


def is_schema_error(error: ApiError) -> bool:
    """An apply does not fit the kind's schema, which the server reports as 500."""
    return error.status == 500 and str(error).startswith(_SCHEMA_ERRORS)


def _forbids_version(error: ApiError) -> bool:
    """The generic storage of API servers refuses a new object's resourceVersion with 500."""
    return "resourceVersion should not be set" in _own_words(error)


def is_not_permitted(error: BaseException | None) -> bool:
    """The authorizer's 403, which is about who asks. Admission's are about the object."""
    return is_forbidden(error) and bool(re.search(r'forbidden: User ".*" cannot ', str(error)))


def is_retired_version(error: ApiError) -> bool:
    """The object's managedFields name a version that its CRD no longer has."""
    return "request to convert CR to an invalid group/version" in _own_words(error)


def is_allocated(error: ApiError) -> bool:
    """Another Service holds the node port or the IP address."""
    return _says(error, "already allocated")


def is_not_expandable(error: ApiError) -> bool:
    """Admission refuses to grow a claim whose storage class does not allow it."""
    return "can be resized" in str(error)


def is_circumstantial(error: ApiError) -> bool:
    """The refusal is about the cluster as it is now: an allocation, a policy or a webhook."""
    return is_allocated(error) or _says(error, "denied request") or _says(error, "denied the request")


def _says(error: ApiError, text: str) -> bool:
    return any(
        text in _own_words(message) for message in [cause.message for cause in error.causes] or [str(error)]
    )


def blamed_fields(error: ApiError) -> list[tuple[str, ...]]:
    """The paths that an error's causes name, without indexes and keys. () is the whole object."""
    fields = [_SUBSCRIPT.sub("", cause.field) for cause in error.causes]
    paths = [tuple(field.split(".")) if field not in ("", "<nil>") else () for field in fields]
    # Of two top-level fields that conflict, one is named only in the text: "duplicate of key in binaryData".
    return paths + [(word,) for cause in error.causes for word in cause.message[-200:].split()[-1:]]


_IMMUTABLE = re.compile(
    r"immutable|(may not|must not|can ?not|can't)( be)? (change|modif|update)|updates? to .*forbidden"
    r"|cannot be (set once created|cleared once set)|failed rule: (self == oldSelf|oldSelf == self)$",
    re.IGNORECASE,
)
# Fields of built-in kinds that can change in one way only. A new object can have any value.
_ONE_WAY = re.compile(
    r"pod updates may not add or remove|may not (add|remove or update) (AppArmor|mirror pod)"
    r"|item may not be (added|removed)|only (additions|deletion) .*allowed"
    r"|no additions/deletions|must be less than or equal to previous value|can only be modified in tandem"
)
# A freeze ends, and a number that may only grow is not immutable.
_CONDITIONAL = re.compile(
    r"\b(during|until|while|freeze|frozen|maintenance|temporar\w+|right now|at this time|at the moment"
    r"|decreas\w+|smaller|lower|shr[iu]nk|less than|downgrad\w+|only (grow|increase))\b",
    re.IGNORECASE,
)
# "cannot be changed without approval" sets a condition, and no list of such words would be complete.
_FOR_GOOD = re.compile(
    r"((changed|modified|updated)( after (its )?creation| once (it is )?(set|created))?"
    r"|set once created|cleared once set)\W*(\(HTTP \d+\))?$",
    re.IGNORECASE,
)
_DENIAL = re.compile(r"denied (?:the )?request:(.*)")
_OBJECT_NAME = re.compile(rf"{_QUOTED.pattern} is (?:invalid|forbidden): ")


def is_immutable(error: ApiError, changes: Sequence[Change] = ()) -> bool:
    """Whether a refusal is about an immutable field. The server has no reason code for that, only words.

    A policy or a webhook may be refusing for now, or for any cause. So its denial must name a changed field.
    """
    if error.status not in (400, 403, 422):
        return False
    if _DENIAL.search(_own_words(error)) and (denial := _DENIAL.search(str(error))):
        said = _VALUE.sub("", _OBJECT_NAME.sub("", denial[1]))
        names = {name for change in changes for name in re.findall(r"\w+", _SUBSCRIPT.sub("", change.path))}
        named = {name.lower() for name in names - {"metadata"}} & set(re.findall(r"\w+", said.lower()))
        if "immutable" not in said.lower():
            named = named - {"spec"} if _FOR_GOOD.search(said) else set()
        return bool(named) and _says_immutable(said)
    reasons = [_VALUE.sub("", cause.message, count=1).partition("\\n")[0] for cause in error.causes]
    return any(_says_immutable(reason) or _is_one_way(reason) for reason in reasons)


def _is_one_way(reason: str) -> bool:
    words = _own_words(reason)
    return bool(_ONE_WAY.search(words)) and not _CONDITIONAL.search(_ONE_WAY.sub("", words))


def _says_immutable(message: str) -> bool:
    """A quoted word never makes a field immutable. One that may be a condition is heeded, to be safe."""
    words = message if len(message) <= 600 else f"{message[:400]} {message[-200:]}"
    return bool(_IMMUTABLE.search(_QUOTED.sub('""', words))) and not _CONDITIONAL.search(words)
