"""The plan, immutable and rendered once, and what came of applying it. Their JSON is a stored format."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import orjson

from reconcilekit._diff.changes import VERSION, Change, Operation, change_document, dumps
from reconcilekit._kinds.table import BUILT_IN_KINDS, KindRule, Kinds
from reconcilekit._objects.errors import InputError, ReconcileKitError
from reconcilekit._objects.frozen import Immutable, freeze
from reconcilekit._objects.identity import ObjectRef, check_text
from reconcilekit._objects.limits import MAX_DEPTH
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.pickling import pickled_by_public_name, public_class
from reconcilekit._objects.text import clip, clip_bytes
from reconcilekit._plan import offline
from reconcilekit._plan.action import REASONS, SIGNS, Action, action_text, action_title

_FIELDS_IN_SUMMARY = 3


class ActionPlan(Immutable):
    """What a reconcile would do. False in an `if`, and "" as text, when that is nothing.

    It shares nothing with its inputs, and the same input always gives the same bytes. `kept` lists the
    objects that left the set and are not deleted.
    """

    __slots__ = ("_hash", "_steps", "_text", "actions", "kept")
    _advice = "Make a new plan from changed objects."
    actions: tuple[Action, ...]
    kept: tuple[ObjectRef, ...]
    _hash: int | None  # kept, because each status update asks for it to see whether the plan is stored
    _text: str | None  # rendered when first asked for: the loop needs only the summary
    _steps: object  # what Reconciler.apply needs; never shown, compared or stored

    def __init__(self, actions: Iterable[Action] = (), kept: Iterable[ObjectRef] = ()) -> None:
        self._set(actions=tuple(actions), kept=tuple(kept), _steps=None, _text=None, _hash=None)

    @classmethod
    def between(
        cls,
        previous: Iterable[Any],
        desired: Iterable[Any],
        *,
        namespace: str = "",
        rules: Iterable[KindRule] = (),
    ) -> "ActionPlan":
        """The plan from one list of desired objects to another. It needs no cluster.

        A field or an object that is only in `previous` shows as removed. `namespace` is for objects that name none,
        and `rules` are KindRules.
        """
        return cls(offline.between(previous, desired, namespace, Kinds(rules) if rules else BUILT_IN_KINDS))

    @classmethod
    def against(
        cls,
        live: Iterable[Any],
        desired: Iterable[Any],
        *,
        namespace: str = "",
        rules: Iterable[KindRule] = (),
        manager: str | None = None,
    ) -> "ActionPlan":
        """The plan from objects that you read from a cluster to a list of desired objects. It sends no request.

        What the server or others added is no change. A field that admission rewrote does show as a change, which
        `Reconciler.plan` avoids. `namespace` is for objects that name none, and `rules` are KindRules.

        A field that you no longer state shows as removed only if the field manager `manager` applied it, according to
        the managedFields in `live`. The default is the one manager that applied all the desired fields that the object
        has. If there is no such manager, or more than one, no removal is shown.
        """
        if manager is not None:
            check_text("manager", manager)
        kinds = Kinds(rules) if rules else BUILT_IN_KINDS
        return cls(offline.against(live, desired, namespace, kinds, manager))

    @classmethod
    def from_json(cls, text: str | bytes) -> "ActionPlan":
        """A stored plan, to read or compare. It holds no Secret values, so it cannot be applied."""
        return cls(*_read_plan(text))

    def to_json(self) -> str:
        """The plan as JSON text, with every value in full except secret ones. `from_json` reads it back."""
        return dumps(plan_document(self))

    def summary(self, max_bytes: int = 1024) -> str:
        """The counts, then a line per action for as long as they fit in `max_bytes` of UTF-8. No values."""
        if max_bytes < 0:
            raise InputError("max_bytes: may not be negative")
        if not self.actions:
            return ""
        lines = [self._counts()]
        room = max_bytes - len(lines[0])
        for done, action in enumerate(self.actions):
            line, left = summary_line(action, action.headline), len(self.actions) - done
            room -= len(line.encode()) + 1
            if room < (len(f"\nand {left - 1} more") if left > 1 else 0):
                more = f"and {left} more"
                lines += [more] if done else []
                break
            lines.append(line)
        return clip_bytes("\n".join(lines), max_bytes)

    def _counts(self) -> str:
        counts = Counter(action.verb for action in self.actions)
        return ", ".join(f"{counts[verb]} to {verb}" for verb in SIGNS if counts[verb])

    def __str__(self) -> str:
        if self._text is None:
            self._set(_text=plan_text(self))
        return self._text or ""

    def __repr__(self) -> str:
        return f"<ActionPlan: {self._counts() or 'nothing to do'}>"

    def __len__(self) -> int:
        return len(self.actions)

    def __iter__(self) -> Iterator[Action]:
        return iter(self.actions)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActionPlan) and (self.actions, self.kept) == (other.actions, other.kept)

    def __hash__(self) -> int:
        if self._hash is None:
            self._set(_hash=hash((self.actions, self.kept)))
        return self._hash or 0

    def __reduce__(self) -> tuple[Any, ...]:
        return public_class(ActionPlan), (self.actions, self.kept)


def plan_text(plan: ActionPlan, *, full: bool = False, values: bool = True) -> str:
    """`full` cuts nothing. Without `values`, each action is one line that names its first fields."""
    if not plan:
        return ""
    actions = [
        action_text(action, full=full)
        if values
        else f"{SIGNS[action.verb]} {summary_line(action, action_title(action))}"
        for action in plan
    ]
    kept = [f"= keep {ref} (no longer desired, but protected)" for ref in plan.kept]
    return ("\n\n" if values else "\n").join([*actions, *kept, f"Plan: {plan._counts()}."])


def summary_line(action: Action, title: str) -> str:
    if action.verb == "create" or not action.changes:
        return title
    paths = [clip(change.path, 120) for change in action.changes[:_FIELDS_IN_SUMMARY]]
    return f"{title}: {', '.join(paths)}{', …' if len(action.changes) > len(paths) else ''}"


Status = Literal["done", "failed", "skipped", "deferred"]


@pickled_by_public_name
@dataclass(frozen=True, slots=True)
class Outcome:
    """What happened to one action of a plan.

    status: "done", "failed", "skipped" if something that it needs failed, or "deferred" if it has to wait, as for an
        earlier stage.
    changes: what really changed, according to the server's reply.
    rewritten: the fields that the server or admission stored with another value. Each goes from yours to theirs.
    error: why it failed.
    note: why it was skipped or deferred, or what a dry run could not check.
    """

    action: Action
    status: Status
    changes: tuple[Change, ...] = ()
    rewritten: tuple[Change, ...] = ()
    error: ReconcileKitError | None = None
    note: str = ""

    def __str__(self) -> str:
        why = str(self.error or self.note).removeprefix(f"{self.action.ref}: ")
        return f"{self.action.verb} {self.action.ref}: {self.status}" + (f": {why}" if why else "")


@pickled_by_public_name
class Waiting(NamedTuple):
    """An object that is not ready, and why. `failed` means that waiting will not help."""

    ref: ObjectRef
    reason: str
    failed: bool = False

    def __str__(self) -> str:
        return f"{self.ref}: {self.reason}"


@pickled_by_public_name
@dataclass(frozen=True, slots=True)
class Result:
    """What a reconcile, an apply or a delete did.

    plan: what was planned.
    outcomes: an Outcome for each action.
    waiting: the objects that are not ready, each with the reason.
    warnings: texts to show to a person.
    needs_cleanup: the garbage collector would leave members behind. Call `Reconciler.delete` when the owner is deleted.
    """

    plan: ActionPlan
    outcomes: tuple[Outcome, ...] = ()
    waiting: tuple[Waiting, ...] = ()
    warnings: tuple[str, ...] = ()
    needs_cleanup: bool = False

    @property
    def changed(self) -> bool:
        """Whether any action was done."""
        return any(outcome.status == "done" for outcome in self.outcomes)

    @property
    def ready(self) -> bool:
        """Whether every action is done and every object is ready."""
        return not self.waiting and all(outcome.status == "done" for outcome in self.outcomes)

    @property
    def failures(self) -> tuple[Outcome, ...]:
        """The outcomes of the actions that failed. Each has its `error`."""
        return tuple(outcome for outcome in self.outcomes if outcome.status == "failed")

    def to_json(self) -> str:
        """The plan's JSON text, with the outcomes, the waiting objects and the warnings added."""
        outcomes = [
            {
                **outcome.action.ref._asdict(),
                "verb": outcome.action.verb,
                "status": outcome.status,
                "message": str(outcome.error or outcome.note),
                "changed": [change.path for change in outcome.changes],
                "rewritten": [change_document(change) for change in outcome.rewritten],
            }
            for outcome in self.outcomes
        ]
        waiting = [
            {**item.ref._asdict(), "reason": item.reason, "failed": item.failed} for item in self.waiting
        ]
        document = plan_document(self.plan)
        return dumps(document | {"outcomes": outcomes, "waiting": waiting, "warnings": self.warnings})


class _WithResult(ReconcileKitError):
    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return public_class(type(self)), (str(self), self.result)


class ApplyError(_WithResult):
    """Some actions failed. `result` says what happened to every action, and holds each failure."""


class NotReadyError(_WithResult):
    """The set was applied, and did not become ready in time. See `result.waiting`."""


def plan_document(plan: ActionPlan) -> Obj:
    actions = [action_document(action) for action in plan.actions]
    return {"actions": actions, "kept": [ref._asdict() for ref in plan.kept]}


def action_document(action: Action) -> Obj:
    return {
        "verb": action.verb,
        **action.ref._asdict(),
        "apiVersion": action.api_version,
        "reason": action.reason,
        "managers": action.managers,
        "uid": action.uid,
        "resourceVersion": action.resource_version,
        "changes": [change_document(change) for change in action.changes],
        **({"rollsPods": True} if action.rolls_pods else {}),
        **({"dropsPods": True} if action.drops_pods else {}),
        **({"outdatesPods": True} if action.outdates_pods else {}),
    }


def _read_plan(text: str | bytes) -> tuple[list[Action], list[ObjectRef]]:
    try:
        document = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise InputError(f"not a plan: not valid JSON at line {error.lineno}, column {error.colno}") from None
    version = _field(document, "version", int)
    if version != VERSION:
        raise InputError(f"this plan has format version {version}; this release reads version {VERSION}")
    try:
        actions = [_action(action) for action in _field(document, "actions", list)]
    except RecursionError:
        raise InputError(f"not a plan: nested deeper than the limit of {MAX_DEPTH} levels") from None
    return actions, [_ref(ref) for ref in _field(document, "kept", list)]


def _action(document: Any) -> Action:
    return Action(
        verb=_one_of(document, "verb", SIGNS),
        ref=_ref(document),
        api_version=_field(document, "apiVersion", str),
        reason=_one_of(document, "reason", REASONS),
        changes=tuple(_change(change) for change in _field(document, "changes", list)),
        managers=tuple(map(str, _field(document, "managers", list))),
        uid=_field(document, "uid", str | None),
        resource_version=_field(document, "resourceVersion", str | None),
        rolls_pods=bool(_field(document, "rollsPods", bool | None)),
        drops_pods=bool(_field(document, "dropsPods", bool | None)),
        outdates_pods=bool(_field(document, "outdatesPods", bool | None)),
    )


def _change(document: Any) -> Change:
    path, op = _field(document, "path", str), _one_of(document, "op", get_args(Operation))
    before, after = freeze(document.get("before")), freeze(document.get("after"))
    return Change(path, op, before, after, "hidden" in document)


def _ref(document: Any) -> ObjectRef:
    return ObjectRef(*(_field(document, name, str) for name in ObjectRef._fields))


def _field(document: Any, name: str, expected: Any) -> Any:
    if not isinstance(document, dict) or not isinstance(document.get(name), expected):
        raise InputError(f"not a plan: {name!r} is missing or has the wrong type")
    return document.get(name)


def _one_of(document: Any, name: str, choices: Any) -> Any:
    value = _field(document, name, str)
    if value not in choices:
        raise InputError(f"not a plan: unknown {name} {clip(value, 60)!r}")
    return value
