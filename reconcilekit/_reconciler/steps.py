"""A plan as it is carried out: its steps, each with what it waits for. Users see only its ActionPlan."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from math import inf
from typing import NamedTuple, Self

from reconcilekit._api.wire import Resource
from reconcilekit._kinds.readiness import Readiness
from reconcilekit._objects.errors import ReconcileKitError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj
from reconcilekit._ownership.intent import Intent
from reconcilekit._ownership.verdict import Verdict
from reconcilekit._plan.action import Action
from reconcilekit._plan.plan import ActionPlan, Status
from reconcilekit._reconciler import orphans
from reconcilekit._reconciler.intents import DesiredSet
from reconcilekit._reconciler.memory import Proof
from reconcilekit._reconciler.pods import Pods, is_ready
from reconcilekit._reconciler.request import Request
from reconcilekit._reconciler.rules import Leaver, OwnerState, Wave
from reconcilekit._sets.lifetimes import STATEFUL_SET
from reconcilekit._sets.marks import Scope

NOT_RECORDED = "it could not be recorded"
AFTER_EFFECT = "it comes after: "


class Until(Enum):
    NOT_FAILED = auto()  # no step on these objects has failed or was skipped
    NOT_DEFERRED = auto()
    READY = auto()
    GONE = auto()  # those of them that are being deleted have vanished


class Need(NamedTuple):
    """What a step waits for. `note` says so, once it is given the `ref` that is in the way, and `why` it is."""

    until: Until
    refs: tuple[ObjectRef, ...]
    note: str


class Hold(NamedTuple):
    """Why a step is not taken in this pass."""

    status: Status
    note: str


@dataclass(frozen=True, slots=True)
class Step:
    """A step on a member that is not desired has no intent. In a plan that a caller keeps, a write has no `live`."""

    action: Action
    resource: Resource
    wave: Wave
    intent: Intent | None = None
    live: Obj | None = None
    verdict: Verdict | None = None
    stamp: str | None = None  # the live object's intent, when this was planned
    needs: tuple[Need, ...] = ()
    uses: tuple[ObjectRef, ...] = ()  # the objects that it refers to, such as its Namespace and its Secrets
    displaces: tuple[Obj, ...] = ()  # old members that hold a port or an address which it needs
    unblocks: float = inf  # for a deletion: the stage that cannot become ready before it
    claim_of: ObjectRef | None = None  # for a step that grows a claim, which has no intent: its StatefulSet
    only_grows: bool = False  # a recreate that larger claim templates alone make necessary
    hold: Hold | None = None
    error: ReconcileKitError | None = None  # why it cannot even be tried
    pods: tuple[Obj, ...] = ()  # for a replacement: the outdated pods that go

    @property
    def evicts(self) -> bool:
        return any(map(is_ready, self.pods))

    @property
    def removes(self) -> bool:
        return self.action.verb in ("delete", "recreate") or bool(self.pods)


class Record(NamedTuple):
    """What is known of a set's record."""

    scope: Scope = Scope()  # what it, or its copy on the owner, is known to list
    notes: Mapping[str, str] = {}
    is_assumed_absent: bool = False
    error: ReconcileKitError | None = None  # in reading it or finding the members. Nothing is then pruned


class Leftovers(NamedTuple):
    """What becomes of the members that are not desired, apart from the steps on them."""

    kept: tuple[ObjectRef, ...] = ()
    staying: Mapping[ObjectRef, Resource] = {}  # those that are kept, and a revision's history
    going: Mapping[ObjectRef, Leaver] = {}  # deleted, and held by a finalizer
    uncollected: frozenset[ObjectRef] = frozenset()  # those that only we can delete with the owner
    claims: frozenset[str] = frozenset()  # those that stay and keep generated values alive; see lifetimes.py
    searched: Scope | None = None  # where pruning has looked, if it ran to its end


@dataclass(frozen=True, slots=True)
class Plan:
    desired: DesiredSet
    writes: tuple[Step, ...] = ()
    deletions: tuple[Step, ...] = ()
    readiness: Mapping[ObjectRef, Readiness] = field(default_factory=dict)  # before any write
    settled: Mapping[ObjectRef, Obj] = field(default_factory=dict)  # those that were read and need no write
    storage: Mapping[ObjectRef, Readiness] = field(default_factory=dict)  # StatefulSets with too small claims
    leftovers: Leftovers = field(default_factory=Leftovers)
    record: Record = field(default_factory=Record)
    new_notes: Mapping[str, str] = field(default_factory=dict)  # for the record, before the first write
    effect_needs: tuple[Need, ...] = ()  # what the next effect waits for
    warnings: tuple[str, ...] = ()
    owner_state: OwnerState | None = None  # if planning needed it
    proof: Proof | None = None
    pods: Mapping[ObjectRef, Pods] = field(default_factory=dict)  # by StatefulSet, during a roll
    replacements: tuple[Step, ...] = ()
    was_kept: bool = False  # by a caller, who may apply it much later

    @property
    def request(self) -> Request:
        return self.desired.request

    @property
    def steps(self) -> tuple[Step, ...]:
        return (*self.writes, *self.deletions, *self.replacements)

    def with_storage(self, ref: ObjectRef, state: Readiness) -> Readiness:
        """An object's own readiness, joined with that of its claims."""
        if (claims := self.storage.get(ref)) is None:
            return state
        reason = claims.reason if state else f"{state.reason}; {claims.reason}"
        return Readiness(False, reason, failed=state.failed or claims.failed)

    def action_plan(self) -> ActionPlan:
        return ActionPlan((step.action for step in self.steps if not step.error), self.leftovers.kept)

    @property
    def deletes(self) -> bool:
        return any(step.removes and not step.hold for step in self.steps)

    @property
    def creates(self) -> bool:
        return any(step.action.verb == "create" and not (step.hold or step.error) for step in self.writes)

    def needs_cleanup(self, gone: Iterable[ObjectRef] = ()) -> bool:
        """Whether deleting the owner would leave behind a member that `delete` would remove."""
        desired = self.desired
        return desired.request.set.owner is not None and (
            bool(self.leftovers.uncollected.difference(gone))
            or not all(
                intent.is_collected or intent.outlives_set or ref in desired.unserved
                for ref, intent in desired.intents.items()
            )
        )

    @property
    def orphan_notes(self) -> dict[str, str]:
        """On the StatefulSets whose pods are out of the garbage collector's reach, or may be during this pass."""
        object_set, notes = self.request.set, self.record.notes
        names = map(orphans.note_name, orphans.noted(notes, object_set))
        return {name: notes[name] for name in names} | {
            orphans.note_name(step.action.ref): orphans.note_of(step.live, object_set)
            for step in self.writes
            if step.action.verb == "recreate"
            and step.live
            and not step.hold
            and step.action.ref[:2] == STATEFUL_SET
        }

    def scope_for_owner(self) -> Scope | None:
        """What the owner must list beside our finalizer before the first write, if it does not yet."""
        listed = self.request.on_owner
        if listed is None and not (self.needs_cleanup() or self.orphan_notes):
            return None
        members = Scope.of([*self.desired.intents, *self.leftovers.uncollected], self.request.set)
        wanted = members.including(listed or self.record.scope)
        return None if wanted == listed else wanted

    def with_finalizer(self, scope: Scope) -> Self:
        """Once the owner has our finalizer, and lists `scope`."""
        desired = self.desired._replace(request=replace(self.request, on_owner=scope))
        record = self.record._replace(scope=self.record.scope.including(scope))
        return replace(self, desired=desired, record=record, proof=None)

    @property
    def after_effect(self) -> dict[ObjectRef, str]:
        """The steps that wait for an effect, each with the note that says so."""
        notes = {step.action.ref: step.hold.note for step in self.steps if step.hold}
        return {ref: note for ref, note in notes.items() if note.startswith(AFTER_EFFECT)}

    def past_effect(self) -> Self:
        """For a dry run, which must also check the steps that wait for an effect."""
        waiting = self.after_effect
        writes, deletions = (
            tuple(replace(step, hold=None) if step.action.ref in waiting else step for step in steps)
            for steps in (self.writes, self.deletions)
        )
        return replace(self, writes=writes, deletions=deletions)

    def without_finalizer(self, error: ReconcileKitError) -> Self:
        """If the owner could not be given our finalizer, nothing is created that only we could clean up."""
        writes = tuple(
            replace(step, hold=Hold("skipped", NOT_RECORDED))
            if step.action.verb != "update" and step.intent and not step.intent.is_collected
            else step
            for step in self.writes
        )
        return replace(self, writes=writes, record=self.record._replace(error=error))

    def to_keep(self) -> Self:
        """Without the live objects, which are read again when it is applied."""
        writes = tuple(replace(step, live=None, verdict=None) for step in self.writes)
        return replace(self, writes=writes, settled={}, proof=None, was_kept=True)

    def without_deletes(self, why: str, *, but_growth: bool = False) -> Self:
        def held(step: Step) -> Step:
            is_due = step.removes and not step.hold
            is_spared = but_growth and step.only_grows
            return replace(step, hold=Hold("deferred", why)) if is_due and not is_spared else step

        return replace(
            self,
            writes=tuple(map(held, self.writes)),
            deletions=tuple(map(held, self.deletions)),
            replacements=tuple(map(held, self.replacements)),
        )
