"""Deciding what to write: ask the cache about each intent, read the rest, and judge each."""

from dataclasses import dataclass, replace
from math import inf

from reconcilekit._api.discovery import defined_by
from reconcilekit._kinds.readiness import Readiness
from reconcilekit._objects.errors import ApiError, OwnershipError, ReconcileKitError, RefusedError
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import ABSENT, Obj, remove
from reconcilekit._objects.plain import clone
from reconcilekit._ownership.intent import Intent
from reconcilekit._ownership.merge import Merge
from reconcilekit._ownership.reply import confirmed, happened
from reconcilekit._ownership.verdict import Verdict, intent_stamp, judge
from reconcilekit._plan.action import Action, creation_changes, object_changes
from reconcilekit._plan.rollout import ROLLING, recreate_rolls, update_rolls
from reconcilekit._reconciler.breaker import Breaker
from reconcilekit._reconciler.claims import with_lifetime
from reconcilekit._reconciler.gate import Gate
from reconcilekit._reconciler.memory import Memory
from reconcilekit._reconciler.reader import Reader
from reconcilekit._reconciler.work import Step, Work
from reconcilekit._reconciler.writer import ImmutableError, Writer
from reconcilekit._sets import members
from reconcilekit._waiting import map_parallel
from reconcilekit._watch.cache import Cache

_MISSING = Readiness(False, "it does not exist yet")
_OUTDATED = Readiness(False, "it is yet to be updated")


@dataclass(frozen=True, slots=True)
class Planner:
    _cache: Cache
    _reader: Reader
    _writer: Writer
    _gate: Gate
    _memory: Memory
    _breaker: Breaker
    _width: int

    def plan_writes(self, work: Work) -> None:
        unsettled, unlabelled = self._ask_the_cache(work)
        if not unsettled:
            return
        # A later stage is not looked for while it must wait anyway, so that waiting costs no request.
        waits_at = min(
            (work.intents[ref].policy.stage for ref, state in work.readiness.items() if not state),
            default=inf,
        )
        unread = {*work.unserved, *(ref for ref in unlabelled if work.intents[ref].policy.stage > waits_at)}
        work.is_first = self._is_first(work, unlabelled)
        wanted = {ref: work.resources[ref] for ref in unsettled if ref not in unread and not work.is_first}
        forbidden: dict[ObjectRef, ApiError] = {}
        found = self._reader.read(
            wanted, unlabelled & wanted.keys(), work.request.set, forbidden, in_fleet=work.request.in_loop
        )
        if any(work.intents[ref].policy.stage <= waits_at for ref in unsettled):
            work.cache_versions = None
        found |= self._in_older_versions(work, [ref for ref in unsettled if ref not in found], found)
        planned = (
            _failing(work, intent, forbidden[ref])
            if ref in forbidden
            else self._step(work, intent, found.get(ref))
            for ref, intent in [(ref, work.intents[ref]) for ref in unsettled]
        )
        steps = list(filter(None, planned))
        # Only now, so that one object that is not ours stops the plan before any dry run.
        asked = [
            step
            for step in steps
            if _needs_the_server(step) and not self._breaker.is_holding(step.action, step.intent)
        ]
        answers = map_parallel(lambda step: self._ask_the_server(work, step), asked, self._width)
        settled = {step.action.ref for step, is_needed in zip(asked, answers, strict=True) if not is_needed}
        work.writes = [step for step in steps if step.action.ref not in settled]

    def _is_first(self, work: Work, unlabelled: set[ObjectRef]) -> bool:
        request = work.request
        is_all_new = len(unlabelled) == len(work.intents) and not work.memory.members
        return (
            request.may_create_unseen
            and is_all_new
            and not (request.adopt or self._cache.members(request.set.id))
        )

    def _in_older_versions(
        self, work: Work, missing: list[ObjectRef], found: dict[ObjectRef, Obj]
    ) -> dict[ObjectRef, Obj]:
        """An object is not absent just because its CRD is yet to serve the version that we want."""
        older = {}
        for ref in missing:
            crd = found.get(work.definitions.get(ref, ref))
            if crd and not defined_by(crd, work.resources[ref].api_version, ref.kind):
                versions = (f"{ref.group}/{version['name']}" for version in crd["spec"]["versions"])
                if served := next(
                    filter(None, (defined_by(crd, version, ref.kind) for version in versions)), None
                ):
                    older[ref] = served
        return self._reader.read(older, (), work.request.set)

    def _ask_the_cache(self, work: Work) -> tuple[list[ObjectRef], set[ObjectRef]]:
        """The objects that the cache cannot prove settled, and those of them that it does not hold."""
        stores = self._cache.current({(work.resources[ref], ref.namespace) for ref in work.intents})
        cache_versions = {store: store.version(work.request.set.id) for store in stores.values()}
        unsettled, unlabelled = [], set()
        for ref, intent in work.intents.items():
            store = stores.get((work.resources[ref], ref.namespace))
            entry = store.get(ref) if store else None
            if entry is not None and entry.is_kept_by_hand:
                intent = _keeping(work, intent)
            if intent.is_secret or intent.kind_info.protected:
                intent = _lasting(work, intent, entry.outline if entry and intent.is_secret else None)
            if entry is not None and self._memory.is_entry_settled(intent, entry):
                work.readiness[ref] = entry.readiness
                continue
            unsettled.append(ref)
            if store and entry is None and self._cache.selector.matches(intent.body["metadata"]["labels"]):
                unlabelled.add(ref)
        is_all_cached = all(
            (work.resources[ref], ref.namespace) in stores for ref in unsettled if ref not in work.unserved
        )
        work.cache_versions = cache_versions if is_all_cached else None
        return unsettled, unlabelled

    def _step(self, work: Work, intent: Intent, live: Obj | None) -> Step | None:
        ref, resource = intent.ref, work.resources[intent.ref]
        if live is None and ref in work.unserved and intent.policy.stage == _first_stage(work):
            # No earlier stage could install its kind. A 404 is retried, so a CRD that comes later is noticed.
            return _failing(work, intent, ApiError(f"{ref}: {work.unserved[ref]}", 404))
        if live is None:
            work.readiness[ref] = Readiness(False, work.unserved[ref]) if ref in work.unserved else _MISSING
            if caveat := intent.desired.caveat:
                work.warnings.append(f"{ref}: {caveat}")
            changes = creation_changes(intent.desired)
            return Step(Action("create", ref, resource.api_version, "missing", changes), resource, intent)
        if members.is_kept_by_hand(live, intent.set.manager):
            intent = _keeping(work, intent)
        intent = _lasting(work, intent, live)
        is_known = self._memory.is_object_settled(intent, live)
        try:
            verdict = None if is_known else judge(intent, live, adopt=work.request.adopt)
        except OwnershipError as error:
            return _failing(work, intent, error)
        if verdict and live["metadata"].get("deletionTimestamp") and not _frees_finalizer(verdict):
            work.warnings.append(f"{ref} is being deleted, so its changes wait until it has gone")
            verdict = None
        if verdict is None:
            self._settle(work, intent, live)
            return None
        work.readiness[ref] = _OUTDATED
        if is_inherited := self._gate.is_inherited(work.request, live):
            work.warn(
                f"{ref} was left by an earlier owner of the same name, or restored, and is taken as it is"
            )
        action = Action(
            "update",
            ref,
            resource.api_version,
            "adoption" if is_inherited else verdict.reason,
            object_changes(verdict.edits, ref.kind, verdict.reason),
            tuple(sorted(verdict.managers)),
            live["metadata"].get("uid"),
            live["metadata"].get("resourceVersion"),
            _rolls(ref, live, verdict),
        )
        return Step(action, resource, intent, live, verdict, intent_stamp(live))

    def _settle(self, work: Work, intent: Intent, live: Obj) -> None:
        resource = work.resources[intent.ref]
        work.readiness[intent.ref] = intent.kind_info.readiness(live, has_status=resource.has_status)
        self._memory.note_settled(intent, live, self._cache.running((resource, intent.ref.namespace)))

    def _ask_the_server(self, work: Work, step: Step) -> bool:
        """Sharpen a step by a dry run. False if it turns out that there is nothing to do."""
        intent, live, verdict = step.intent, step.live, step.verdict
        assert intent and live and verdict
        try:
            after = self._writer.preview(step, intent, live, verdict)
        except ImmutableError:
            if self._gate.may_recreate(work.request, intent, live):
                if body := self._writer.replacement_of(step.resource, intent, live):
                    rolls = recreate_rolls(intent.ref, live, body)
                    step.action = replace(step.action, verb="recreate", rolls_pods=rolls)
            elif intent.policy.recreate:
                work.warn(
                    f"{intent.ref} is not recreated: it is protected, kept, generated or an earlier owner's"
                )
            return True
        except (ApiError, RefusedError):
            return True  # we may not write, say. The values will do for a plan, and an apply will report it
        if verdict.inexact:
            verdict.edits = happened(live, after)
        else:
            verdict.edits = confirmed(verdict.edits, live, after)
        if verdict.doubtful and not verdict.edits:
            self._settle(work, intent, live)
            return False
        step.action = replace(
            step.action,
            changes=object_changes(verdict.edits, intent.ref.kind, verdict.reason),
            rolls_pods=update_rolls(intent.ref, live, after),
        )
        return True


def _failing(work: Work, intent: Intent, error: ReconcileKitError) -> Step:
    """In the loop a child fails alone. Any other caller is told before anything is written."""
    if not work.request.in_loop:
        raise error
    resource = work.resources[intent.ref]
    work.readiness[intent.ref], work.cache_versions = _MISSING, None
    return Step(Action("create", intent.ref, resource.api_version, "missing"), resource, intent, error=error)


def _keeping(work: Work, intent: Intent) -> Intent:
    """Someone marked the live object to keep, so it must lose its owner reference."""
    if intent.needed_by or not intent.outlives_set:
        protected = work.request.delete_protected
        intent = work.intents[intent.ref] = Intent(
            intent.desired, intent.set, delete_protected=protected, keep=True
        )
    return intent


def _lasting(work: Work, intent: Intent, live: Obj | None) -> Intent:
    intent = work.intents[intent.ref] = with_lifetime(intent, live, work.intents, work.request)
    return intent


def _first_stage(work: Work) -> int:
    return next(iter(work.intents.values())).policy.stage


def _rolls(ref: ObjectRef, live: Obj, verdict: Verdict) -> bool:
    # Any apply of the spec can replace pods: a quantity in other units is no edit, yet it is stored.
    if ref[:2] not in ROLLING or "spec" not in verdict.body:
        return False
    after = verdict.likely or Merge(built_in=True)(verdict.base, verdict.body, verdict.owners)
    # A merge keeps what only a patch removes.
    removed = [e.path for e in verdict.edits if e.after is ABSENT and not isinstance(e.path[-1], int)]
    after = clone(after) if removed else after
    for path in removed:
        remove(after, path)
    return update_rolls(ref, live, after)


def _frees_finalizer(verdict: Verdict) -> bool:
    return (
        any(edit.path[:2] == ("metadata", "finalizers") for edit in verdict.edits)
        and verdict.reason == "intent"
    )


def _needs_the_server(step: Step) -> bool:
    verdict, intent = step.verdict, step.intent
    return bool(verdict and intent and (verdict.doubtful or verdict.inexact or intent.policy.recreate))
