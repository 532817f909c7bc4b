"""The plan: immutable, and rendered once."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from reconcilekit._kinds.table import BUILT_IN_KINDS, KindRule, Kinds
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.frozen import Immutable
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.pickling import public_class
from reconcilekit._objects.text import clip, clip_bytes
from reconcilekit._plan import offline, plan_json
from reconcilekit._plan.action import SIGNS, Action

_FIELDS_IN_SUMMARY = 3


class ActionPlan(Immutable):
    """What a reconcile would do. False in an `if`, and "" as text, when that is nothing.

    It shares nothing with its inputs, and the same input always gives the same bytes. `kept` lists the
    objects that left the set and are not deleted.
    """

    __slots__ = ("_text", "_work", "actions", "kept")
    _advice = "Make a new plan from changed objects."
    actions: tuple[Action, ...]
    kept: tuple[ObjectRef, ...]
    _text: str
    _work: object  # what Reconciler.apply needs; never shown, compared or stored

    def __init__(self, actions: Iterable[Action] = (), kept: Iterable[ObjectRef] = ()) -> None:
        self._set(actions=tuple(actions), kept=tuple(kept), _work=None)
        self._set(_text=self._render())

    @classmethod
    def between(
        cls,
        previous: Iterable[Any],
        desired: Iterable[Any],
        *,
        namespace: str = "",
        rules: Iterable[KindRule] = (),
    ) -> "ActionPlan":
        """From one desired state to another, with no cluster. Removed fields and objects count."""
        return cls(offline.between(previous, desired, namespace, Kinds(rules) if rules else BUILT_IN_KINDS))

    @classmethod
    def against(
        cls,
        live: Iterable[Any],
        desired: Iterable[Any],
        *,
        namespace: str = "",
        rules: Iterable[KindRule] = (),
    ) -> "ActionPlan":
        """From objects read from a cluster to a desired state. What the server or others added is no change.

        Values alone cannot show a field that you stopped stating, and they show one that admission
        rewrote as a change. `Reconciler.plan` gets both right.
        """
        return cls(offline.against(live, desired, namespace, Kinds(rules) if rules else BUILT_IN_KINDS))

    @classmethod
    def from_json(cls, text: str | bytes) -> "ActionPlan":
        """A stored plan, to read or compare. It holds no Secret values, so it cannot be applied."""
        return cls(*plan_json.read_plan(text))

    def to_json(self) -> str:
        return plan_json.dumps(plan_json.plan_document(self.actions, self.kept))

    def summary(self, max_bytes: int = 1024) -> str:
        """The counts, then a line per action for as long as they fit in `max_bytes` of UTF-8. No values."""
        if max_bytes < 0:
            raise InputError("max_bytes: may not be negative")
        if not self.actions:
            return ""
        lines = [self._counts()]
        room = max_bytes - len(lines[0])
        for done, action in enumerate(self.actions):
            line, left = _summary_line(action), len(self.actions) - done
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

    def _render(self) -> str:
        if not self.actions:
            return ""
        kept = [f"= keep {ref} (no longer desired, but protected)" for ref in self.kept]
        return "\n\n".join([*map(str, self.actions), *kept, f"Plan: {self._counts()}."])

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<ActionPlan: {self._counts() or 'nothing to do'}>"

    def __len__(self) -> int:
        return len(self.actions)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActionPlan) and (self.actions, self.kept) == (other.actions, other.kept)

    def __hash__(self) -> int:
        return hash(self._text)

    def __reduce__(self) -> tuple[Any, ...]:
        return public_class(ActionPlan), (self.actions, self.kept)


def _summary_line(action: Action) -> str:
    if action.verb == "create" or not action.changes:
        return action.headline
    paths = [clip(change.path, 120) for change in action.changes[:_FIELDS_IN_SUMMARY]]
    return f"{action.headline}: {', '.join(paths)}{', …' if len(action.changes) > len(paths) else ''}"
