"""Work outside the cluster, as a part of an operator's plan."""

import inspect
from collections.abc import Callable
from typing import Any

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.frozen import Immutable
from reconcilekit._objects.identity import check_text

_STAGES = range(-1000, 1001)  # as for a child


class Effect(Immutable):
    """Work outside the cluster. A function or `finalize` yields it beside its children, and the loop runs it.

    description: what it does, as previews, the status and Events show it.
    run: called without arguments, or awaited, once the children of its stage are applied and those of lower stages are
        ready. One owner's effects run one at a time, in the order given. None runs in a preview, in `render` or for a
        paused owner.
    once: it is skipped if this was the text when an effect of this description last completed. The owner keeps a hash
        of the text, so it is no place for a secret. Without `once`, it runs in each visit that yields it, and the owner
        is not Ready until a visit yields none.
    stage: as in `with_policy`.

    Work runs at least once: a stop just after it can repeat it. An owner that is made afresh runs it again, perhaps
    over claims that survived.
    """

    __slots__ = ("description", "once", "run", "stage")
    _advice = "Make a new one."
    description: str
    run: Callable[[], Any]
    once: str | None
    stage: int

    def __init__(
        self, description: str, run: Callable[[], Any], *, once: str | None = None, stage: int = 0
    ) -> None:
        check_text("description", description.strip() if isinstance(description, str) else description)
        if not callable(run):
            raise InputError(
                f"run: must be a function, not {type(run).__name__}. "
                "Pass it without calling it, with functools.partial for its arguments"
            )
        if inspect.isgeneratorfunction(run) or inspect.isasyncgenfunction(run):
            raise InputError("run: may not be a generator function, because a call would do none of its work")
        if once is not None and not (isinstance(once, str) and once):
            raise InputError("once: must be None, or text that is not empty, such as a version")
        if isinstance(stage, bool) or not isinstance(stage, int) or stage not in _STAGES:
            raise InputError(f"stage: must be a whole number from {_STAGES[0]} to {_STAGES[-1]}")
        self._set(description=description, run=run, once=once, stage=stage)

    def __repr__(self) -> str:
        return f"<Effect: {self.description!r}>"
