"""The result of a preview, with what matters most at the top."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Literal

import orjson

from reconcilekit._diff.changes import dumps
from reconcilekit._objects.errors import RefusedError
from reconcilekit._objects.frozen import Immutable
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.text import inert
from reconcilekit._plan.action import Action
from reconcilekit._plan.plan import ActionPlan, ApplyError

_NAMED_AT_MOST = 10
_VARIANTS_AT_MOST = 5
# The hashes in the name and the value of a pod template's checksum, which differ from owner to owner.
_CHECKSUM = re.compile(r'-[0-9a-f]{8}(?="\])|v1:[0-9a-f]{32}')


@dataclass(slots=True)
class OwnerPreview:
    owner: ObjectRef
    plan: ActionPlan = field(default_factory=ActionPlan)  # less what would be refused or skipped
    later: dict[ObjectRef, str] = field(default_factory=dict)  # what an action would wait for
    warnings: Sequence[str] = ()
    error: Exception | None = None
    error_text: str = ""  # with secret values hidden
    waiting: str | None = None
    incomplete: str | None = None  # why the loop may do more than `plan`. It fails every gate
    effects: Sequence[str] = ()  # the descriptions of those that are due
    pods: Sequence[ObjectRef] = ()  # those that `roll` would replace, in order
    turn: Literal["first", "later"] | None = None  # in a paced rollout, if its plan is paced
    dropped: Sequence[str] = ()  # the owner's fields that the CRD of the model would erase
    strays: Sequence[ObjectRef] = ()  # under `adopt`: what it controls, and its function does not yield
    is_checked: bool = True  # by the server
    may_be_recreated: Sequence[ObjectRef] = ()  # updates under a recreate policy that it has not checked


class Preview(Immutable):
    """What a Controller would do if it ran now. `str()` gives the text that `reconcilekit preview` prints.

    It is true in an `if` when any owner would change or fails, or when the answer is incomplete.

    plans: the ActionPlan of each owner that would change.
    errors: the error of each owner that fails, including where the server would refuse a change.
    rolls: the workloads whose pods would be replaced.
    deletes: the objects that would be deleted or recreated.
    effects: for each owner that has any, the descriptions of the effects that are due.
    """

    __slots__ = ("_clusters", "_owners", "deletes", "effects", "errors", "plans", "rolls")
    plans: Mapping[ObjectRef, ActionPlan]
    errors: Mapping[ObjectRef, Exception]
    rolls: tuple[ObjectRef, ...]
    deletes: tuple[ObjectRef, ...]
    effects: Mapping[ObjectRef, tuple[str, ...]]
    _clusters: tuple[str, ...]
    _owners: tuple[OwnerPreview, ...]

    def __init__(self, clusters: Iterable[str], owners: Iterable[OwnerPreview]) -> None:
        owners = tuple(sorted(owners, key=lambda each: each.owner))
        actions = [action for each in owners for action in each.plan.actions]
        effects: dict[ObjectRef, tuple[str, ...]] = {}
        for each in (each for each in owners if each.effects):
            effects[each.owner] = (*effects.get(each.owner, ()), *each.effects)
        self._set(
            effects=MappingProxyType(effects),
            _clusters=tuple(dict.fromkeys(clusters)),
            _owners=owners,
            plans=MappingProxyType({each.owner: each.plan for each in owners if each.plan}),
            errors=MappingProxyType({each.owner: each.error for each in owners if each.error}),
            rolls=tuple(sorted({action.ref for action in actions if action.rolls_pods})),
            deletes=tuple(
                sorted({action.ref for action in actions if action.verb in ("delete", "recreate")})
            ),
        )

    @property
    def _total(self) -> int:
        return len({each.owner for each in self._owners})  # two Controllers may have the same owners

    def __bool__(self) -> bool:
        return bool(
            self.plans or self.effects or self.errors or incomplete_owners(self) or owners_losing_fields(self)
        )

    def __repr__(self) -> str:
        return f"<Preview: {len(self.plans)} of {self._total} owners change, {len(self.errors)} fail>"

    def __str__(self) -> str:
        return "\n\n".join(
            filter(None, ["\n".join(self._summary()), *self._sections(), *_changes(self._owners)])
        )

    def to_json(self) -> str:
        """JSON text with the whole plan of every owner that changes, fails, waits or has an incomplete answer."""
        owners = [
            {
                **each.owner._asdict(),
                "plan": orjson.loads(each.plan.to_json()),
                "later": [{**ref._asdict(), "reason": why} for ref, why in each.later.items()],
                "warnings": list(each.warnings),
                "error": each.error_text or None,
                "waiting": each.waiting,
                "incomplete": each.incomplete,
                "effects": list(each.effects),
                "pods": [ref.name for ref in each.pods],
                "turn": each.turn,
                "dropped": list(each.dropped),
                "strays": [ref._asdict() for ref in each.strays],
            }
            for each in self._owners
            if each.plan
            or each.effects
            or each.error
            or each.incomplete
            or each.dropped
            or each.strays
            or each.waiting is not None
        ]
        return dumps(
            {
                "clusters": self._clusters,
                "total": self._total,
                "checked": all(each.is_checked for each in self._owners),
                "complete": not (self.errors or incomplete_owners(self)),
                "rolls": [ref._asdict() for ref in self.rolls],
                "deletes": [ref._asdict() for ref in self.deletes],
                "may_be_recreated": [ref._asdict() for ref in unchecked_recreations(self)],
                "owners": owners,
            }
        )

    def _summary(self) -> Iterator[str]:
        where = inert(", ".join(self._clusters))
        yield f"{len(self.plans.keys() | self.effects)} of {_counted(self._total, 'owner')} would change, on {where}."
        for refs, noun, what in (
            (self.rolls, "workload", "restart"),
            (emptied := emptied_services(self), "Service", "select none of the pods that it has today"),
            (self.deletes, "object", "be deleted or recreated"),
        ):
            if refs:
                yield f"{_counted(len(refs), noun)} would {what}: {_named(refs)}"
        if outdated := left_outdated(self):
            yield f"{_counted(len(outdated), 'workload')} would be left with outdated pods: {_named(outdated)}"
        if pods := [ref for each in self._owners for ref in each.pods]:
            yield f"{_counted(len(pods), 'pod')} would be replaced by a roll: {_named(pods)}"
        if self.effects:
            count = _counted(sum(map(len, self.effects.values())), "effect")
            yield f"{count} would run, for {_named(list(self.effects))}"
            yield "What a function yields once its effects have changed the outside world cannot be known."
        first, later = (
            [each.owner for each in self._owners if each.turn == turn] for turn in ("first", "later")
        )
        if first or later:
            named = f". First: {_named(first)}" if first and later else "."
            yield f"{_counted(len(first), 'owner')} would go first, and {len(later):,} would wait{named}"
        if doubted := unchecked_recreations(self):
            count = _counted(len(doubted), "object")
            yield f"{count} would be recreated if the change is to an immutable field: {_named(doubted)}"
        if unknown := incomplete_owners(self):
            count = _counted(len(unknown), "owner")
            yield f"The answer is incomplete for {count}, where more may restart or be deleted: {_named(unknown)}"
        if losing := owners_losing_fields(self):
            yield f"{_counted(len(losing), 'owner')} would lose fields under the model's CRD: {_named(losing)}"
        if self.plans and not (
            self.rolls or self.deletes or self.errors or emptied or doubted or unknown or losing or outdated
        ):
            yield "No workload would restart, and nothing would be deleted."
        if not all(each.is_checked for each in self._owners):
            yield "The server has not checked the plans, because these credentials may not write. It may refuse some."

    def _sections(self) -> Iterator[str]:
        refused = [
            (e.owner, e.error_text) for e in self._owners if isinstance(e.error, RefusedError | ApplyError)
        ]
        failed = [
            (e.owner, e.error_text)
            for e in self._owners
            if e.error and (e.owner, e.error_text) not in refused
        ]
        incomplete = [(each.owner, each.incomplete) for each in self._owners if each.incomplete]
        waiting = [(e.owner, e.waiting) for e in self._owners if e.waiting is not None and not e.incomplete]
        warned = [(each.owner, warning) for each in self._owners for warning in each.warnings]
        dropped = [(each.owner, ", ".join(each.dropped)) for each in self._owners if each.dropped]
        effects = [(each.owner, "\n".join(each.effects)) for each in self._owners if each.effects]
        strays = [(each.owner, ", ".join(map(str, each.strays))) for each in self._owners if each.strays]
        sections = {
            "Would be refused": refused,
            "Failed": failed,
            "Fields that the model's CRD would drop": dropped,
            "Incomplete": incomplete,
            "Waiting, so there may be more to come": waiting,
            "Warnings": warned,
            "Effects that are due": effects,
            "Controlled by the owner and not yielded, so neither adopted nor pruned": strays,
        }
        for title, texts in sections.items():
            groups: dict[str, list[tuple[ObjectRef, str]]] = {}
            for owner, text in texts:
                groups.setdefault(_anonymous(text, owner), []).append((owner, text))
            lines = [f"{title}:"]
            for (owner, text), *rest in groups.values():
                lines.append(f"  {owner}: " + "\n    ".join(inert(line.strip()) for line in text.split("\n")))
                if rest:
                    lines.append(f"    and the same for {len(rest)} more: {_named([o for o, _ in rest])}")
            yield "\n".join(lines) if groups else ""


def incomplete_owners(preview: Preview) -> list[ObjectRef]:
    return sorted({each.owner for each in preview._owners if each.incomplete})


def left_outdated(preview: Preview) -> list[ObjectRef]:
    return sorted({action.ref for each in preview._owners for action in each.plan if action.outdates_pods})


def owners_losing_fields(preview: Preview) -> list[ObjectRef]:
    return sorted({each.owner for each in preview._owners if each.dropped})


def emptied_services(preview: Preview) -> list[ObjectRef]:
    return sorted({action.ref for each in preview._owners for action in each.plan if action.drops_pods})


def unchecked_recreations(preview: Preview) -> list[ObjectRef]:
    return sorted({ref for each in preview._owners for ref in each.may_be_recreated})


def joined(previews: Iterable[Preview]) -> Preview:
    previews = list(previews)
    return Preview(
        (c for each in previews for c in each._clusters), (o for each in previews for o in each._owners)
    )


def _changes(owners: Sequence[OwnerPreview]) -> Iterator[str]:
    """Each change once, with a count. Those that delete or restart come first."""
    by_fields: dict[tuple[object, ...], dict[str, list[tuple[ObjectRef, Action]]]] = {}
    for each in owners:
        for action in each.plan.actions:
            later = _anonymous(each.later.get(action.ref, ""), each.owner)
            paths = tuple(_anonymous(change.path, each.owner) for change in action.changes)
            is_calm = action.verb in ("create", "update") and not (action.rolls_pods or action.drops_pods)
            key = (is_calm, action.verb, action.ref.kind, action.reason, action.rolls_pods, later, paths)
            variants, values = by_fields.setdefault(key, {}), repr(action.changes)
            # A value that holds the owner's name is the same change as the next owner's.
            alike = variants.get(values) or variants.setdefault(_anonymous(values, each.owner), [])
            alike.append((each.owner, action))
    later_of = {(each.owner, ref): why for each in owners for ref, why in each.later.items()}
    for _, variants in sorted(by_fields.items(), key=lambda item: bool(item[0][0])):
        groups = sorted(variants.values(), key=len, reverse=True)
        for group in groups[:_VARIANTS_AT_MOST]:
            (owner, action), lines = group[0], []
            if why := later_of.get((owner, action.ref)):
                lines.append(f"= later: {why}")
            if len(group) > 1:
                count = _counted(len({owner for owner, _ in group}), "owner")
                lines.append(
                    f"= the same in {len(group)} objects of {count}: {_named([a.ref for _, a in group])}"
                )
            yield "\n    ".join([str(action), *lines])
        if rest := [action.ref for group in groups[_VARIANTS_AT_MOST:] for _, action in group]:
            yield f"= and the same fields, with other values, in {len(rest)} more: {_named(rest)}"


def _anonymous(text: str, owner: ObjectRef) -> str:
    text = _CHECKSUM.sub("", text)
    names = [name for name in (owner.name, owner.namespace) if name and name in text]
    for name in sorted(names, key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", "\0", text)
    return text


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _named(refs: Sequence[ObjectRef]) -> str:
    more = f" and {len(refs) - _NAMED_AT_MOST:,} more" if len(refs) > _NAMED_AT_MOST else ""
    return ", ".join(map(str, refs[:_NAMED_AT_MOST])) + more
