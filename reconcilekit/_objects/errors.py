"""The errors that the library raises. Those that hold a Result are beside it, in `_plan/plan.py`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from reconcilekit._objects.pickling import pickled_by_public_name, public_class


class ReconcileKitError(Exception):
    """The base of every error that the library raises."""

    def __reduce__(self) -> tuple[Any, ...]:
        return public_class(type(self)), *super().__reduce__()[1:]


class InputError(ReconcileKitError, ValueError):
    """An object, file or argument cannot be used. Nothing was written."""


class FrozenError(ReconcileKitError, TypeError, AttributeError):
    """Something tried to change an immutable value."""


class ClosedError(ReconcileKitError):
    """Something was used after `close()`, or `rk.run` refused a write at shutdown or without its Lease."""


class CredentialsError(ReconcileKitError):
    """Credentials cannot be read, are not allowed, or their source failed."""


class UnreachableError(ReconcileKitError):
    """No complete reply came: the connection failed, broke or timed out."""


@pickled_by_public_name
class Cause(NamedTuple):
    """One of the server's complaints in an ApiError: the `field` that it is about, and the `message`."""

    field: str
    message: str


class ApiError(ReconcileKitError):
    """The API server answered with an error.

    status: the HTTP status, such as 403.
    reason: Kubernetes' word for it, such as "Forbidden".
    causes: a Cause for each field that the server complained of.
    retry_after: the seconds that the server asked you to wait, or None.
    """

    # More of the Status' details, for the predicates in `_api/errors.py`. A Cause is public as a pair.
    _kind = ""
    _cause_reasons: frozenset[str] = frozenset()

    def __init__(
        self,
        message: str,
        status: int = 0,
        reason: str = "",
        causes: Sequence[Cause] = (),
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.causes = tuple(causes)
        self.retry_after = retry_after


class OwnershipError(ReconcileKitError):
    """A desired object exists and is not a member of this set. To take it over, pass `adopt=True`."""


class RefusedError(ReconcileKitError):
    """The server will not take this object until the input changes."""


class StalePlanError(ReconcileKitError):
    """An object was created or replaced, or updated by another reconcile, after the plan was made. Plan again."""


class RunawayError(ReconcileKitError):
    """The breaker holds back a write that would feed an endless loop. The hold ends in `retry_after` seconds."""

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after
