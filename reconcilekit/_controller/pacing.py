"""One owner's part in a paced rollout: whether its plan may go, and when it is through."""

import time
from dataclasses import replace

from reconcilekit._api.errors import is_forbidden
from reconcilekit._controller.calls import Calls
from reconcilekit._controller.conditions import UP_TO_DATE, AssessedError, Condition
from reconcilekit._controller.owner import ROLLOUT_ANNOTATION, is_paused, spec_digest
from reconcilekit._controller.owner_client import OwnerClient
from reconcilekit._controller.reads import Reading
from reconcilekit._kinds.table import BUILT_IN_KINDS
from reconcilekit._objects.errors import ApiError
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._plan.effect import Effect
from reconcilekit._reconciler.request import Options
from reconcilekit._reconciler.steps import Plan
from reconcilekit._rollout.config_reads import ConfigReads, changed_keys
from reconcilekit._rollout.fleet import Phase, Standing
from reconcilekit._rollout.pacer import Pacer
from reconcilekit._rollout.plans import first_held_stage, held, is_first_install, is_paced
from reconcilekit._sets import marks
from reconcilekit._sets.marks import ObjectSet
from reconcilekit._sets.notes import notes_in

HELD, UPDATING = "RolloutHeld", "RolloutUpdating"
WINDOW_SECONDS = 60.0
_NOTE = "rollout"


class Pacing:
    """A visit calls `begin`, `reconsider`, `pace` if it plans, and `end`."""

    __slots__ = (
        "_client",
        "_config",
        "_has_record",
        "_held_from",
        "_is_edited",
        "_is_noted",
        "_pacer",
        "_reads",
        "_ready_since",
        "_spec",
        "_was_updating",
        "is_held",
        "revisit",
        "why_held",
    )

    def __init__(self, client: OwnerClient, pacer: Pacer, reads: Reading) -> None:
        self._client, self._pacer, self._reads = client, pacer, reads
        self.why_held: str | None = None  # as of the last visit
        self.is_held = False  # in this visit. Another thread may invite the owner at any moment
        self.revisit: float | None = None
        self._spec: bytes | None = None
        self._config: ConfigReads = {}
        self._has_record: bool | None = None  # None until the record has been read
        self._is_edited = False  # by a change of its own that no visit has begun to serve
        self._is_noted = False  # the record may say that it has begun
        self._was_updating = False  # when it was paused
        self._held_from: float = 0  # the stage of the first child that is held
        self._ready_since: float | None = None

    @property
    def _standing(self) -> Standing:
        return self._pacer.standing(self._client.ref)

    def begin(self, calls: Calls) -> bool:
        """False for an owner that is paused or being deleted, which frees its slot."""
        owner, standing, self.revisit, self.is_held = calls.owner, self._standing, None, False
        is_halted = "deletionTimestamp" in owner["metadata"] or is_paused(owner)
        if self._pacer.rollout is None:
            return not is_halted
        self._is_edited |= self._has_new_spec(owner)
        if is_halted:
            self._was_updating |= standing.phase is Phase.UPDATING
            self._set(Standing(Phase.IDLE))
            return False
        if self._has_record is None:
            standing = self._from_the_record(standing)
        if standing.phase is Phase.IDLE:
            standing = (
                Standing(Phase.UPDATING, was_ready=False) if self._was_updating else Standing(Phase.UNPLANNED)
            )
        self._was_updating = False
        standing = standing._replace(is_canary=self._pacer.is_canary(owner))
        is_exempt = (marks.annotation(owner, ROLLOUT_ANNOTATION) or "").strip().lower() == "now"
        self._set(_begun(standing) if self._is_edited or is_exempt else standing)
        self._is_edited = False
        return True

    def reconsider(self, calls: Calls) -> None:
        """After the function has returned: a Secret of its own may have changed, or its window."""
        if self._pacer.rollout is None:
            return
        earlier, self._config, standing = self._config, calls.inputs.config, self._standing
        if any(
            self._reads.readers_of(*each) <= {self._client.ref}
            for each in changed_keys(earlier, self._config)
        ):
            self._set(_begun(standing))
        elif standing.phase in (Phase.HELD, Phase.INVITED) and self._pacer.rollout.when is not None:
            is_open = self._is_in_window(calls)
            if is_open != standing.is_in_window:
                self._set(standing._replace(phase=Phase.HELD, has_slot=False, is_in_window=is_open))
        self.is_held = self._standing.phase is Phase.HELD

    def pace(self, plan: Plan, effects: list[Effect], calls: Calls) -> Plan:
        """The plan as it may be carried out now."""
        if self._pacer.rollout is None:
            return plan
        standing, has_once = self._standing, any(each.once is not None for each in effects)
        self.is_held = False
        if not self._has_record and is_first_install(plan):
            standing = _begun(standing)
        self._has_record = True
        if not is_paced(plan, has_once_effect=has_once):
            if standing.phase is not Phase.UPDATING and not (
                plan.record.error and standing.phase is Phase.HELD
            ):
                standing = Standing(Phase.UP_TO_DATE, is_canary=standing.is_canary)
            self._set(standing)
            return self._noting(plan) if self._is_noted and standing.phase is Phase.UPDATING else plan
        if standing.phase is Phase.UPDATING:
            self._set(standing)
            # An edit in a calm fleet stores nothing. After a restart, it would find nobody to wait for.
            return self._noting(plan) if self._is_noted or not self._pacer.is_calm else plan

        are_ready, proof = self._client.engine.tools.membership.are_workloads_ready(plan)
        if standing.phase is not Phase.INVITED or are_ready != standing.was_ready:
            is_open = standing.is_in_window if standing.phase is Phase.HELD else self._is_in_window(calls)
            self._set(Standing(Phase.HELD, False, standing.is_canary, are_ready, is_open))
        if self._pacer.start(self._client.ref):
            return self._noting(plan)
        self.is_held, self._held_from = True, first_held_stage(plan)
        return replace(
            held(plan), proof=None if plan.proof is None or proof is None else {**proof, **plan.proof}
        )

    def allowed(self, effects: list[Effect]) -> list[Effect]:
        if not self.is_held:
            return effects
        return [each for each in effects if each.once is None and each.stage < self._held_from]

    def hides_wait(self, owner: Obj) -> bool:
        """A held owner stays Ready: the Wait that cut its plan short is a part of the release that it has not taken."""
        return self.is_held and (_condition_in(owner, "Ready") or {"status": "True"}).get("status") == "True"

    def end(self, calls: Calls, *, is_ready: bool, is_failing: bool) -> None:
        rollout, standing, self.why_held = self._pacer.rollout, self._standing, None
        if rollout is None or standing.phase in (Phase.UNKNOWN, Phase.IDLE):
            return
        if standing.phase is Phase.UPDATING:
            self._ready_since = (self._ready_since or time.monotonic()) if is_ready else None
            soaked_at = (self._ready_since or 0) + rollout.soak * standing.has_slot
            if is_ready and (remaining := soaked_at - time.monotonic()) > 0:
                self.revisit = remaining
            elif is_ready:
                self._finish(standing)
            elif is_failing and standing.has_slot:
                self._pacer.note_halt()
        elif standing.phase is Phase.UNPLANNED and not is_failing:  # its result was known without a plan
            self._set(standing._replace(phase=Phase.UP_TO_DATE))
        elif (
            is_failing
            and not self.is_held
            and (standing.phase is not Phase.UP_TO_DATE or not calls.has_returned)
        ):
            is_waited_for = standing.is_canary and self._had_ready_workloads(calls.owner)
            self._set(Standing(Phase.FAILING, is_canary=standing.is_canary, was_ready=is_waited_for))
        elif standing.phase is Phase.FAILING and not is_failing:
            self._set(standing._replace(phase=Phase.UP_TO_DATE))
        elif standing.phase is Phase.HELD:
            self.why_held = self._pacer.why_held(self._client.ref)
            self.revisit = None if standing.is_in_window else WINDOW_SECONDS

    def condition(self, owner: Obj) -> Condition | bool:
        """UpToDate as it should be. False if it should go, and True if it should stay as it is."""
        present = _condition_in(owner, UP_TO_DATE)
        if present is not None and present.get("reason") not in (HELD, UPDATING):
            return True  # it is someone else's
        if self.why_held:
            return Condition(UP_TO_DATE, False, HELD, f"A change that restarts pods is held: {self.why_held}")
        phase = self._standing.phase if self._pacer.rollout else Phase.UP_TO_DATE
        if present is not None and phase is Phase.UPDATING:
            return Condition(
                UP_TO_DATE, False, UPDATING, "It has begun to take the change, and is not through yet"
            )
        return present is None or phase is not Phase.UP_TO_DATE

    def _set(self, standing: Standing) -> None:
        self._pacer.update(self._client.ref, standing)

    def _has_new_spec(self, owner: Obj) -> bool:
        """For what happened while no operator ran, there is only `observedGeneration` to go by."""
        earlier, self._spec = self._spec, spec_digest(owner)
        if earlier is not None:
            return earlier != self._spec
        observed, generation = dig(owner, "status", "observedGeneration"), owner["metadata"].get("generation")
        is_ours = not BUILT_IN_KINDS.of(*self._client.ref[:2]).built_in
        return is_ours and isinstance(observed, int) and isinstance(generation, int) and observed < generation

    def _is_in_window(self, calls: Calls) -> bool:
        when = self._pacer.rollout.when if self._pacer.rollout else None
        try:
            return when is None or calls.caller.window(when, calls.owner)
        except AssessedError:  # it is logged
            return False

    def _had_ready_workloads(self, owner: Obj) -> bool:
        engine = self._client.engine
        plan = Plan(engine.desire([], engine.request(owner, Options())))
        return engine.tools.membership.are_workloads_ready(plan)[0]

    # The note in the record

    def _object_set(self) -> ObjectSet:
        return self._client.engine.request(self._client.copy.owner, Options()).set

    def _from_the_record(self, standing: Standing) -> Standing:
        try:
            record = self._client.engine.records.cached(self._object_set())
        except ApiError as error:
            if not is_forbidden(error):  # a Controller that does not prune can do without records
                raise
            record = None
        word, _, uid = notes_in(record).get(_NOTE, "").partition(" ")
        self._has_record, self._is_noted = record is not None, uid == self._client.uid
        if not self._is_noted:
            return Standing(Phase.UNPLANNED)
        has_slot = word == "slot" and standing.phase is not Phase.IDLE
        return Standing(Phase.UPDATING, has_slot, was_ready=has_slot)

    def _noting(self, plan: Plan) -> Plan:
        self._is_noted, word = True, "slot" if self._standing.has_slot else "begun"
        return replace(plan, new_notes={_NOTE: f"{word} {self._client.uid}"})

    def _finish(self, standing: Standing) -> None:
        """The note goes first, so that a restart never finds more slots taken than there are."""
        if self._is_noted:
            try:
                self._client.engine.records.note(self._object_set(), _NOTE, None)
            except ApiError as error:
                if not is_forbidden(error):
                    raise
        self._is_noted, self._ready_since = False, None
        self._set(Standing(Phase.UP_TO_DATE, is_canary=standing.is_canary))


def _begun(standing: Standing) -> Standing:
    """An owner's own change takes no slot. Only one that was ready and held shows whether the release is good."""
    if standing.phase is Phase.UPDATING:
        return standing
    was_held = standing.phase in (Phase.HELD, Phase.INVITED)
    return Standing(Phase.UPDATING, is_canary=standing.is_canary, was_ready=was_held and standing.was_ready)


def _condition_in(owner: Obj, wanted: str) -> Obj | None:
    return next(
        (each for each in maps_in(dig(owner, "status", "conditions")) if each.get("type") == wanted), None
    )
