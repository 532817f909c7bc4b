"""One owner's part in a paced rollout: whether its plan may go, and when it is through."""

import time
from dataclasses import dataclass, field, replace

from reconcilekit._api.errors import ignoring, is_forbidden
from reconcilekit._controller.calls import Calls
from reconcilekit._controller.conditions import UP_TO_DATE, AssessedError, Condition, condition_in
from reconcilekit._controller.owner import ROLLOUT_ANNOTATION, is_paused, spec_digest
from reconcilekit._controller.owner_client import OwnerClient
from reconcilekit._controller.reads import Query, Reading
from reconcilekit._kinds.table import BUILT_IN_KINDS
from reconcilekit._objects.identity import ObjectRef, is_going
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._plan.effect import Effect
from reconcilekit._reconciler.memory import both
from reconcilekit._reconciler.request import Options, Request
from reconcilekit._reconciler.steps import Plan
from reconcilekit._rollout.config_reads import ConfigReads, Key, changed_keys
from reconcilekit._rollout.fleet import Phase, Standing
from reconcilekit._rollout.note import NOTE, note_for, ready_note, standing_in
from reconcilekit._rollout.pacer import Pacer
from reconcilekit._rollout.plans import (
    Split,
    adds_a_workload,
    is_first_install,
    live_workloads,
    may_bring_config,
)
from reconcilekit._sets import marks
from reconcilekit._sets.notes import notes_in

HELD, UPDATING = "RolloutHeld", "RolloutUpdating"
WINDOW_SECONDS = 60.0
_READERS_SECONDS = 1.0  # until we look again who else reads a Secret that has changed
_WAITING = (Phase.HELD, Phase.INVITED)


@dataclass(slots=True)
class Pacing:
    """A visit calls `begin`, `reconsider`, `pace` if it plans, and `end`."""

    _client: OwnerClient
    _pacer: Pacer
    _reads: Reading
    _writes_status: bool
    why_held: str | None = None  # as of the last visit
    is_held: bool = False  # in this visit. Another thread may invite the owner at any moment
    revisit: float | None = None
    _spec: bytes | None = None
    _generation: object = None
    _is_edited: bool = False  # and no visit has begun to serve that
    _config: ConfigReads = field(default_factory=dict)
    _rotated: tuple[tuple[Query, Key], ...] = ()  # changes to objects that may be this owner's alone
    _expects_config: bool = False  # a child that the release added may bring a Secret, as a Certificate does
    _workloads: tuple[ObjectRef, ...] = ()  # the desired ones that we have seen
    _is_new: bool | None = None  # it has no record and has had no plan. None until the record has been read
    _is_installing: bool = False  # it was new, and has not been ready yet
    _is_noted: bool = False  # the record may have a note on it
    _was_ready: bool = False  # until it was given a workload of the release, while it was held
    _was_updating: bool = False  # when it was paused
    _was_waiting: bool = False  # for the same reason, before it was held
    _held_from: float = 0  # the stage of the first child that is held
    _ready_since: float | None = None

    def begin(self, calls: Calls) -> bool:
        """False for an owner that is paused or being deleted, which frees its slot."""
        owner, self.revisit, self.is_held = calls.owner, None, False
        is_halted = is_going(owner) or is_paused(owner)
        if self._pacer.rollout is None:
            return not is_halted
        standing = self._pacer.begin_visit(self._client.ref)
        self._is_edited |= self._has_new_spec(owner)
        if is_halted:
            self._was_updating |= standing.phase is Phase.UPDATING
            self._ready_since = None
            self._set(Standing(Phase.IDLE))
            return False
        noted = self._read_record() if self._is_new is None else None
        if noted and not noted.was_ready and self._is_through(owner):
            noted = None
        if standing.phase is Phase.IDLE and (noted or self._was_updating):
            standing, self._was_updating = Standing(Phase.UPDATING, was_ready=False), False
        elif standing.phase in (Phase.IDLE, Phase.UNKNOWN):
            standing = noted or Standing(Phase.UNPLANNED)
        self._set(standing._replace(is_canary=self._pacer.is_canary(owner)))
        if self._is_edited or (marks.annotation(owner, ROLLOUT_ANNOTATION) or "").strip().lower() == "now":
            self._go_without_slot()
            self._is_edited = False
        return True

    def reconsider(self, calls: Calls) -> None:
        """After the function has returned: a Secret of its own may have changed, or its window."""
        if self._pacer.rollout is None:
            return
        self._follow_config(calls)
        standing = self._standing
        if standing.phase in _WAITING and (is_open := self._is_in_window(calls)) != standing.is_in_window:
            self._set(standing._replace(phase=Phase.HELD, has_slot=False, is_in_window=is_open))
        self.is_held = self._standing.phase is Phase.HELD

    def pace(self, plan: Plan, effects: list[Effect], calls: Calls) -> Plan:
        """The plan as it may be carried out now."""
        if self._pacer.rollout is None:
            self._is_noted |= NOTE in plan.record.notes  # by an earlier release, which was paced
            return plan
        if self._is_new and is_first_install(plan):
            self._is_installing = True
            self._go_without_slot()
        standing, split = self._standing, Split(plan, self._workloads)
        self.is_held, self._is_new, self._workloads = False, False, live_workloads(plan, self._workloads)
        is_paced = split.is_paced(has_once_effect=any(each.once is not None for each in effects))
        if standing.phase is Phase.UPDATING:
            # An edit in a calm fleet stores nothing. After a restart, it would find nobody to wait for.
            # But what is left of its roll would pass for a release, and could be held halfway.
            needs_note = is_paced and (bool(plan.desired.rolled) or self._could_be_held())
            return self._noting(plan) if self._is_noted or needs_note else plan
        self._expects_config |= standing.phase not in _WAITING and may_bring_config(plan)
        if not is_paced:
            if not (plan.record.error or (standing.is_canary and calls.wait)):  # else there may be more to it
                self._set(Standing(Phase.UP_TO_DATE, is_canary=standing.is_canary))
            return plan

        if standing.phase not in _WAITING:
            reason = condition_in(calls.owner, "Ready").get("reason")
            self._was_waiting = calls.wait is not None and reason == calls.wait.reason
        membership = self._client.engine.tools.membership
        are_ready, proof = membership.are_workloads_ready(plan, if_none=not self._was_waiting)
        are_ready |= self._was_ready
        if standing.phase not in _WAITING or are_ready != standing.was_ready:
            is_open = standing.is_in_window if standing.phase in _WAITING else self._is_in_window(calls)
            self._set(Standing(Phase.HELD, False, standing.is_canary, are_ready, is_open))
        if self._pacer.start(self._client.ref):
            return self._noting(plan)
        self.is_held, self._held_from = True, split.first_held_stage()
        rest = replace(split.rest(), proof=both(proof, plan.proof))
        if are_ready and adds_a_workload(rest):
            # If that one never became ready, every held owner would seem to need no slot.
            self._was_ready = self._is_noted = True
            return replace(rest, new_notes={**rest.new_notes, NOTE: ready_note(self._client.uid)})
        return rest

    def allowed(self, effects: list[Effect]) -> list[Effect]:
        if not self.is_held:
            return effects
        return [each for each in effects if each.once is None and each.stage < self._held_from]

    @property
    def hides_wait(self) -> bool:
        """A held owner stays Ready: the Wait that cut its plan short is a part of the release that it has not taken."""
        return self.is_held and self._standing.was_ready and not self._was_waiting

    def end(self, calls: Calls, *, has_plan: bool, is_ready: bool, is_failing: bool) -> None:
        rollout, self.why_held = self._pacer.rollout, None
        if rollout is None and is_ready:
            self._finish()
        if rollout is None or self._standing.phase in (Phase.UNKNOWN, Phase.IDLE):
            return
        if not calls.has_returned:
            self._follow_config(calls)
        standing = self._standing
        if standing.phase is Phase.UPDATING:
            self._ready_since = (self._ready_since or time.monotonic()) if is_ready else None
            soak = rollout.soak if standing.was_ready else 0  # the others say nothing about the release
            if self._ready_since is None:
                if is_failing and standing.was_ready:
                    self._pacer.note_halt()
                if (calls.wait or not has_plan) and not self._is_installing and self._could_be_held():
                    self._note_unfinished()
            elif (remaining := self._ready_since + soak - time.monotonic()) > 0:
                self.revisit = remaining
            else:
                self._finish()
        elif self.is_held:
            self.why_held = self._pacer.why_held(self._client.ref)
            self.revisit = None if standing.is_in_window else WINDOW_SECONDS
        elif not has_plan or (standing.is_canary and calls.wait) or standing.phase in _WAITING:
            # A part of the release may be yet to show, and the rest must not go ahead of a canary.
            is_awaited = standing.is_canary and self._has_ready_workloads()
            self._set(Standing(Phase.UNDECIDED, is_canary=standing.is_canary, was_ready=is_awaited))
        elif is_ready:
            self._finish()
        else:
            self._set(Standing(Phase.UP_TO_DATE, is_canary=standing.is_canary))
        if self._rotated:
            self.revisit = _READERS_SECONDS

    def condition(self, owner: Obj) -> Condition | bool:
        """UpToDate as it should be. False if it should go, and True if it should stay as it is."""
        present = condition_in(owner, UP_TO_DATE)
        if present and present.get("reason") not in (HELD, UPDATING):
            return True  # it is someone else's
        if self.why_held:
            return Condition(UP_TO_DATE, False, HELD, f"A change that restarts pods is held: {self.why_held}")
        phase = self._standing.phase if self._pacer.rollout else Phase.UP_TO_DATE
        if present and phase is Phase.UPDATING:
            message = "It has begun to take the change, and is not through yet"
            return Condition(UP_TO_DATE, False, UPDATING, message)
        return not present or phase is not Phase.UP_TO_DATE

    @property
    def _standing(self) -> Standing:
        return self._pacer.standing(self._client.ref)

    def _set(self, standing: Standing) -> None:
        self._pacer.update(self._client.ref, standing)

    def _is_in_window(self, calls: Calls) -> bool:
        when = self._pacer.rollout.when if self._pacer.rollout else None
        try:
            return when is None or calls.caller.window(when, calls.owner)
        except AssessedError:  # it is logged
            return False

    # An owner's own change

    def _has_new_spec(self, owner: Obj) -> bool:
        """For what happened while no operator ran, there is only our `observedGeneration` to go by."""
        observed, generation = dig(owner, "status", "observedGeneration"), owner["metadata"].get("generation")
        earlier, self._spec = self._spec, spec_digest(owner)
        last_generation, self._generation = self._generation, generation
        if BUILT_IN_KINDS.of(*self._client.ref[:2]).built_in or not isinstance(generation, int):
            return earlier not in (None, self._spec)
        if earlier is None:
            return self._writes_status and isinstance(observed, int) and observed < generation
        # A CRD's new default changes the spec of every owner as it is read, and is no edit: the generation stays.
        if earlier == self._spec or generation == last_generation:
            return False
        # Without a status subresource, our own report raises the generation.
        return not (self._writes_status and observed == generation and not self._client.resource.has_status)

    def _follow_config(self, calls: Calls) -> None:
        """Who else reads a Secret is known only once every owner's function has been called."""
        ref, now, are_readers_known = self._client.ref, calls.inputs.config, self._pacer.is_all_planned
        changes = {*self._rotated, *changed_keys(self._config, now, with_new=not self._expects_config)}
        self._rotated = tuple(each for each in changes if self._reads.readers_of(*each) <= {ref})
        # A function that stopped early may read the rest in a later visit.
        self._config = now if calls.has_returned and not calls.wait else {**self._config, **now}
        if self._rotated and are_readers_known:
            self._go_without_slot()
            self._rotated = ()

    def _go_without_slot(self) -> None:
        """A canary that carries a release along is still waited for."""
        if (standing := self._standing).phase is not Phase.UPDATING:
            may_carry = standing.is_canary and not (self._is_new or self._pacer.is_calm)
            is_awaited = may_carry and self._has_ready_workloads()
            self._set(Standing(Phase.UPDATING, is_canary=standing.is_canary, was_ready=is_awaited))

    # The set's record. A Controller that does not prune may have no access to it, and can do without.

    def _request(self) -> Request:
        return self._client.engine.request(self._client.copy.owner, Options())

    def _has_ready_workloads(self) -> bool:
        engine = self._client.engine
        plan = Plan(engine.desire([], self._request()))
        return self._was_ready or engine.tools.membership.are_workloads_ready(plan)[0]

    def _read_record(self) -> Standing | None:
        is_new, noted = False, None
        with ignoring(is_forbidden):
            record = self._client.engine.records.cached(self._request().set)
            is_new, noted = record is None, standing_in(record, self._client.uid)
            self._was_ready = notes_in(record).get(NOTE) == ready_note(self._client.uid)
        self._is_new, self._is_noted = is_new, noted is not None or self._was_ready
        return noted

    def _is_through(self, owner: Obj) -> bool:
        """Whether it has become Ready under a release that leaves our note as it is, as 0.2.0 does."""
        ready, generation = condition_in(owner, "Ready"), owner["metadata"].get("generation")
        is_ready = ready.get("status") == "True" and ready.get("observedGeneration") == generation
        return self._writes_status and is_ready and self._has_ready_workloads()

    def _could_be_held(self) -> bool:
        """Whether, after a restart, it might find other owners or a window to wait for."""
        return not self._pacer.is_calm or bool(self._pacer.rollout and self._pacer.rollout.when)

    def _note_unfinished(self) -> None:
        """The function has stopped short of the change, so there was no write that the note could go before."""
        if not self._is_noted:
            with ignoring(is_forbidden):
                note = note_for(self._standing, self._client.uid)
                self._client.engine.records.note(self._request().set, NOTE, note)
            self._is_noted = True

    def _noting(self, plan: Plan) -> Plan:
        self._is_noted = True
        return replace(plan, new_notes={**plan.new_notes, NOTE: note_for(self._standing, self._client.uid)})

    def _finish(self) -> None:
        """The note goes first, so that a restart never finds more slots taken than there are."""
        if self._is_noted:
            with ignoring(is_forbidden):
                self._client.engine.records.note(self._request().set, NOTE, None)
        self._is_noted = self._was_ready = self._is_installing = self._expects_config = False
        self._ready_since = None
        self._set(Standing(Phase.UP_TO_DATE, is_canary=self._standing.is_canary))
