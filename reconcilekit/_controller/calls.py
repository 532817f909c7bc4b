"""The calls of an operator's functions during one visit, and what they stated."""

from functools import partial
from typing import Any, NamedTuple

from reconcilekit._controller.conditions import Condition, checked_conditions
from reconcilekit._controller.context import Context, Inputs, Wait
from reconcilekit._controller.functions import Caller, checked_status
from reconcilekit._controller.options import StatusFunction
from reconcilekit._objects.paths import Children, Obj
from reconcilekit._objects.reading import usable_copies
from reconcilekit._plan.effect import Effect
from reconcilekit._plan.plan import Result
from reconcilekit._reconciler.origins import Causes
from reconcilekit._reconciler.request import Trigger


class Stated(NamedTuple):
    """What a function returned, or what it had yielded when it raised Wait."""

    children: list[Any]
    effects: list[Effect]
    wait: Wait | None


class Calls:
    def __init__(self, owner: Obj, caller: Caller, inputs: Inputs, causes: Causes, *, is_fresh: bool) -> None:
        self.owner, self.caller, self.inputs, self._causes = owner, caller, inputs, causes
        self.is_fresh = is_fresh  # whether this visit began by reading the owner
        self.has_returned = False  # a function ran to its end, or to a Wait
        self.wait: Wait | None = None
        self.due = ""  # names the effects that were due, if any
        self.has_status = False  # the `status` function has returned
        self._context: Context[Any] = Context(inputs)
        self._has_overrun = False
        self._conditions: list[Condition] = []
        self._fields: Obj = {}

    @property
    def trigger(self) -> Trigger:
        return Trigger(self._causes.input_version, self._causes.origin, self._causes.is_echo)

    def call(self, function: Children) -> Stated:
        try:
            objects, self.wait = self.caller.objects(function, self.owner, self._context)
        finally:
            self._causes.note_reads(self.inputs.origin, self.inputs.changed_at)
            self._has_overrun = self.caller.overrun() is not None
        self.has_returned = True
        children = [each for each in objects if not isinstance(each, Effect)]
        self.inputs.secrets.add(partial(usable_copies, children))
        return Stated(children, [each for each in objects if isinstance(each, Effect)], self.wait)

    def call_status(self, function: StatusFunction, result: Result) -> None:
        self._conditions, self._fields = self.caller.status(function, self.owner, result)
        self.has_status = True

    def stated_status(self) -> tuple[list[Condition], Obj]:
        """What the functions want in the status. All that a function stated past its `timeout` is dropped."""
        if self._has_overrun:
            return [], {}
        conditions, fields = checked_status(self._context.status, "ctx.status")
        conditions += [*checked_conditions(self._context.conditions, "ctx.conditions"), *self._conditions]
        return conditions, fields | self._fields
