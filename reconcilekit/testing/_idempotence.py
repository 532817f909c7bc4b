"""Checking that a mutator leaves its own work alone."""

import time
from collections.abc import Callable
from typing import Any

from reconcilekit._diff.changes import diff
from reconcilekit._objects.errors import InputError, ReconcileKitError
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.plain import clone
from reconcilekit._objects.reading import as_list
from reconcilekit._objects.text import inert
from reconcilekit.admission._admitted import admitted

_REPEATS = 5  # a random order may come out the same once


class NotIdempotentError(ReconcileKitError, AssertionError):
    """A mutator changed an object that it had already changed."""


def assert_idempotent(mutator: Callable[[Any], Any], objects: Any, *, pause: float = 1.0) -> None:
    """Fail, naming the fields, if `mutator` changes its own output: the server shows it that on every update.

    It gets a copy of each object, and returns the changed object or edits the copy in place. `pause` is
    waited once, after the first round, so that a timestamp in whole seconds shows.
    """
    __tracebackhide__ = True
    outputs = [_run(mutator, admitted(obj)) for obj in as_list(objects)]
    if not outputs:
        raise InputError("objects: give at least one object to try the mutator on")
    time.sleep(max(pause, 0))
    for position, output in enumerate(outputs, 1):
        for _ in range(_REPEATS):
            if changes := diff(output, _run(mutator, output)):
                name = dig(output, "metadata", "name") or f"(object {position})"
                subject = inert(f"{output.get('kind', '')} {name}".strip())
                raise NotIdempotentError(f"The mutator changed its own output for {subject}:\n{changes}")


def _run(mutator: Callable[[Obj], Any], obj: Obj) -> Obj:
    copy = clone(obj)
    returned = mutator(copy)
    output = admitted(copy if returned is None else returned, "the mutator's result")
    if output.get("kind") != obj.get("kind"):
        raise InputError("the mutator's result: must be the whole changed object, not a patch or a reply")
    return output
