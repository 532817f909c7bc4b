"""From what is desired and what was observed to a plan. It sends no request."""

from dataclasses import replace

from reconcilekit._kinds.readiness import Readiness
from reconcilekit._objects.errors import ApiError, OwnershipError, ReconcileKitError
from reconcilekit._objects.hiding import concealing
from reconcilekit._objects.paths import ABSENT, Obj, remove
from reconcilekit._objects.plain import clone
from reconcilekit._ownership.intent import Intent
from reconcilekit._ownership.merge import Merge
from reconcilekit._ownership.verdict import Verdict, intent_stamp, judge
from reconcilekit._plan.action import Action, creation_changes, object_changes
from reconcilekit._plan.rollout import ROLLING, with_fate_of_pods
from reconcilekit._reconciler.growth import with_growth
from reconcilekit._reconciler.intents import DesiredSet
from reconcilekit._reconciler.observe import Observed
from reconcilekit._reconciler.prune import marks_of_succession, with_pruning
from reconcilekit._reconciler.rules import OwnerState, left_alone
from reconcilekit._reconciler.steps import Hold, Plan, Step
from reconcilekit._reconciler.waits import with_waits

_MISSING = Readiness(False, "it does not exist yet")
_OUTDATED = Readiness(False, "it is yet to be updated")


def decide(desired: DesiredSet, observed: Observed) -> Plan:
    request, state = desired.request, observed.owner_state
    if observed.has_absent and state in (OwnerState.DELETING, OwnerState.ORPHANING):
        # The garbage collector is deleting the children. Making them again would fight it for ever.
        idle = replace(request, options=request.options._replace(prune=False))
        return Plan(
            DesiredSet(idle, desired.kinds, desired.secrets), warnings=(left_alone(request.set, state),)
        )
    desired = desired._replace(intents=observed.intents)
    with concealing(desired.secrets):
        plan = with_pruning(_plan_writes(desired, observed), observed.members)
    plan = with_waits(marks_of_succession(plan, observed.members), observed.members)
    return with_growth(plan, observed.volumes)


def _plan_writes(desired: DesiredSet, observed: Observed) -> Plan:
    writes, readiness, settled = [], dict(observed.settled), {}
    warnings: list[str] = []
    for ref, intent in desired.intents.items():
        if ref in observed.settled:
            continue
        live = observed.live.get(ref)
        try:
            if ref in observed.forbidden:
                raise observed.forbidden[ref]
            step, warning = _creation(desired, intent) if live is None else _update(desired, intent, live)
        except (ApiError, OwnershipError) as error:
            step, warning = _failing(desired, intent, error), ""
        warnings += filter(None, [warning])
        if step is not None:
            writes.append(step)
            if step.live:
                readiness[ref] = _OUTDATED
            elif step.hold is not None and ref in desired.unserved:
                readiness[ref] = Readiness(False, desired.unserved[ref])
            else:
                readiness[ref] = _MISSING
        elif live is not None:
            settled[ref], readiness[ref] = live, desired.readiness_of(live)
    if observed.owner_state is OwnerState.GONE and observed.has_absent:
        warnings.append(
            f"{desired.request.set} {OwnerState.GONE.value}, so its children are collected at once, or never. "
            "For an owner in another cluster, give name= in place of owner="
        )
    return Plan(
        desired,
        tuple(writes),
        readiness=readiness,
        settled=settled,
        record=observed.members.record,
        warnings=tuple(warnings),
        owner_state=observed.owner_state,
        proof=observed.proof,
        pods=observed.pods,
    )


def _creation(desired: DesiredSet, intent: Intent) -> tuple[Step, str]:
    """The step, and a warning or none."""
    ref, resource, hold = intent.ref, desired.resources[intent.ref], None
    if why := desired.unserved.get(ref):
        if intent.policy.stage == next(iter(desired.intents.values())).policy.stage:
            # No earlier stage could install its kind. A 404 is retried, so a CRD that comes later is noticed.
            raise ApiError(f"{ref}: {why}", 404)
        hold = Hold("deferred", why)
    action = Action("create", ref, resource.api_version, "missing", creation_changes(intent.desired))
    caveat = intent.desired.caveat
    return Step(action, resource, intent.wave, intent, hold=hold), f"{ref}: {caveat}" if caveat else ""


def _update(desired: DesiredSet, intent: Intent, live: Obj) -> tuple[Step | None, str]:
    """The step unless the object is settled, and a warning or none."""
    ref, resource, metadata = intent.ref, desired.resources[intent.ref], live["metadata"]
    verdict = judge(intent, live, adopt=desired.request.options.adopt)
    if verdict is None:
        return None, ""
    if metadata.get("deletionTimestamp") and not _frees_finalizer(verdict):
        return None, f"{ref} is being deleted, so its changes wait until it has gone"
    is_inherited = desired.rules.is_inherited(live)
    action = Action(
        "update",
        ref,
        resource.api_version,
        "adoption" if is_inherited else verdict.reason,
        object_changes(verdict.edits, ref.kind, verdict.reason),
        tuple(sorted(verdict.managers)),
        metadata.get("uid"),
        metadata.get("resourceVersion"),
    )
    action = _with_fate_of_pods(action, live, verdict)
    taken = f"{ref} was left by an earlier owner of the same name, or restored, and is taken as it is"
    step = Step(action, resource, intent.wave, intent, live, verdict, intent_stamp(live))
    return step, taken if is_inherited else ""


def _failing(desired: DesiredSet, intent: Intent, error: ReconcileKitError) -> Step:
    if not desired.request.options.fails_alone:
        raise error
    resource = desired.resources[intent.ref]
    action = Action("create", intent.ref, resource.api_version, "missing")
    return Step(action, resource, intent.wave, intent, error=error)


def _with_fate_of_pods(action: Action, live: Obj, verdict: Verdict) -> Action:
    # Any apply of the spec can replace pods: a quantity in other units is no edit, yet it is stored.
    if action.ref[:2] not in ROLLING or "spec" not in verdict.body:
        return action
    after = verdict.likely or Merge(built_in=True)(verdict.base, verdict.body, verdict.owners)
    # A merge keeps what only a patch removes.
    removed = [e.path for e in verdict.edits if e.after is ABSENT and not isinstance(e.path[-1], int)]
    after = clone(after) if removed else after
    for path in removed:
        remove(after, path)
    return with_fate_of_pods(action, live, after)


def _frees_finalizer(verdict: Verdict) -> bool:
    edits_finalizers = any(edit.path[:2] == ("metadata", "finalizers") for edit in verdict.edits)
    return edits_finalizers and verdict.reason == "intent"
