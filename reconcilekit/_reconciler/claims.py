"""Keeping a generated value for as long as the set's claims exist, since their data may be locked with it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from reconcilekit._api.client import METADATA_LIST, Api
from reconcilekit._api.discovery import Discovery
from reconcilekit._api.errors import ignoring, is_forbidden
from reconcilekit._kinds.table import NAMESPACE
from reconcilekit._objects.identity import ObjectRef, is_going, ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._ownership.intent import Intent
from reconcilekit._reconciler.intents import DesiredSet
from reconcilekit._reconciler.request import Request
from reconcilekit._reconciler.rules import Leaver
from reconcilekit._reconciler.steps import Plan
from reconcilekit._sets import lifetimes, members
from reconcilekit._sets.lifetimes import CLAIM, CLAIMS_NOTE, FINALIZE, STATEFUL_SET, claims_of

_NONE: frozenset[str] = frozenset()
_HOLDERS = (CLAIM, STATEFUL_SET)


def with_lifetime(intent: Intent, live: Obj | None, wanted: DesiredSet) -> Intent:
    """`intent`, without an owner reference if claims or `finalize` need the object. `live` may be an outline."""
    options = wanted.request.options
    if intent.set.owner is None or intent.is_kept:
        return intent
    is_generated = bool(intent.policy.generate or (live and members.generated_keys(live)))
    needs = _NONE
    if is_generated:
        desired, lasting = _desired_claims(wanted.intents.values())
        # The mark outlasts the claims' place in the set: they stay when they leave it.
        marked = (lifetimes.needed_by(live) if live else _NONE) - desired
        needs = (lasting | intent.needed_by | marked) - {FINALIZE}
    if options.has_finalize and (is_generated or (intent.kind_info.protected and options.delete_protected)):
        needs = needs or frozenset([FINALIZE])
    if needs == intent.needed_by:
        return intent
    return Intent(intent.desired, intent.set, delete_protected=options.delete_protected, needed_by=needs)


def needed_by_live_claims(wanted: DesiredSet, leavers: Sequence[Leaver]) -> dict[ObjectRef, Intent]:
    """New intents for generated Secrets, if claims that were kept by hand or have left the set would outlive them."""
    generated = [each for each in wanted.intents.values() if each.policy.generate and not each.is_kept]
    if wanted.request.set.owner is None or not generated:
        return {}
    left = [each.live for each in leavers if each.ref[:2] == CLAIM and not each.is_going]
    claims = _desired_claims(wanted.intents.values())[1] | _claims_of(filter(wanted.rules.keeps, left))
    protected = wanted.request.options.delete_protected
    return {
        each.ref: Intent(each.desired, each.set, delete_protected=protected, needed_by=claims)
        for each in generated
        if not claims <= each.needed_by
    }


def claims_note(plan: Plan, notes: Mapping[str, str]) -> str | None:
    """What the record must list before anything is deleted, because no mark on a Secret does.

    The claims of a template are no members, so nothing else tells of them once their StatefulSet has gone.
    """
    words, intents = plan.leftovers.claims, plan.desired.intents.values()
    if plan.request.set.owner is None and any(intent.policy.generate for intent in intents):
        words |= _desired_claims(intents)[1]
    noted = lifetimes.words_in(notes.get(CLAIMS_NOTE))
    new = lifetimes.of_templates(words) - noted
    return lifetimes.as_text(noted | new) if new else None


def _desired_claims(intents: Iterable[Intent]) -> tuple[frozenset[str], frozenset[str]]:
    """All of them, and those that would outlast the set."""
    holders = [intent for intent in intents if intent.ref[:2] in _HOLDERS]
    lasting = [each for each in holders if each.outlives_set or lifetimes.leaves_claims(each.body)]
    return _claims_of(each.body for each in holders), _claims_of(each.body for each in lasting)


def _claims_of(objects: Iterable[Obj]) -> frozenset[str]:
    return _NONE.union(*map(claims_of, objects))


@dataclass(frozen=True, slots=True)
class Claims:
    _api: Api
    _discovery: Discovery

    def that_stay(
        self, wanted: DesiredSet, leavers: Sequence[Leaver], notes: Mapping[str, str]
    ) -> frozenset[str]:
        """The set's claims that a prune leaves. Empty also if no generated value depends on the answer."""
        request = wanted.request
        secrets = [each.live for each in leavers if members.generated_keys(each.live)]
        is_unmarked = request.set.owner is None and any(i.policy.generate for i in wanted.intents.values())
        if not (secrets or is_unmarked):
            return _NONE
        desired, lasting = _desired_claims(wanted.intents.values())
        # Claims that go with the owner count only until then, and an owner's Secret stays that long anyway.
        staying = lasting if request.set.owner and not request.options.delete_protected else desired
        leaving = _NONE
        for ref, resource, seen, _ in leavers:
            live = self._api.get(resource, ref) if ref[:2] == STATEFUL_SET else seen
            if live is None or ref[:2] not in _HOLDERS:
                continue
            is_kept = wanted.rules.keeps(live) and not is_going(live)
            if is_kept or lifetimes.leaves_claims(live):
                staying |= claims_of(live)
            else:
                leaving |= lifetimes.of_templates(claims_of(live))
        doomed = self._doomed_namespaces(wanted, leavers)
        staying = lifetimes.outside(staying, doomed)
        if staying or not secrets:
            return staying
        stored = lifetimes.words_in(notes.get(CLAIMS_NOTE)).union(*map(lifetimes.needed_by, secrets))
        stored = lifetimes.outside(stored - leaving - {FINALIZE}, doomed)
        return stored if self._exist(stored, request, {each.ref for each in leavers}) else _NONE

    def _doomed_namespaces(self, wanted: DesiredSet, leavers: Sequence[Leaver]) -> set[str]:
        """Those that this prune deletes, with every claim in them."""
        kept = [each.ref for each in leavers if wanted.rules.keeps(each.live)]
        staying = [*wanted.intents, *kept]
        held = {ref.namespace for ref in staying} | ({wanted.request.set.namespace} if staying else set())
        dropped = {each.ref.name for each in leavers if each.ref[:2] == NAMESPACE and each.ref not in kept}
        return dropped - held

    def _exist(self, words: frozenset[str], request: Request, leaving: set[ObjectRef]) -> bool:
        with ignoring(is_forbidden):
            return any(
                lifetimes.is_among(claim, words, request.set.id)
                and ref_of(claim) not in leaving
                and not is_going(claim)
                for namespace in sorted(lifetimes.namespaces_of(words))
                for page in self._api.pages(
                    self._discovery.require("v1", CLAIM[1]), namespace, accept=METADATA_LIST
                )
                for claim in page
            )
        return True  # without proof that they are gone, the value stays
