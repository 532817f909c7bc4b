"""Finding the members that have left a set."""

import threading

from cachetools import LRUCache

from reconcilekit._clients.discovery import Discovery
from reconcilekit._clients.resource import Resource
from reconcilekit._objects.errors import ApiError
from reconcilekit._objects.identity import ObjectRef, controller_of
from reconcilekit._objects.paths import Obj
from reconcilekit._planning import marks
from reconcilekit._planning.action import Action
from reconcilekit._planning.changes import object_changes
from reconcilekit._planning.kinds import CRD, NAMESPACE, Kinds
from reconcilekit._planning.policy import REVISION_NUMBER_ANNOTATION, is_kept
from reconcilekit._planning.record import Reach
from reconcilekit._planning.result import Outcome
from reconcilekit._planning.revisions import earlier_revisions, revision_number
from reconcilekit._planning.verdict import release_edits
from reconcilekit._reconciling.parallel import map_parallel
from reconcilekit._reconciling.reader import Reader
from reconcilekit._reconciling.records import Records
from reconcilekit._reconciling.work import Step, Work
from reconcilekit._watching.cache import Cache
from reconcilekit._watching.subscription import MAX_SETS


class Pruner:
    def __init__(
        self, cache: Cache, reader: Reader, records: Records, discovery: Discovery, kinds: Kinds, width: int
    ) -> None:
        self._cache, self._reader, self._records = cache, reader, records
        self._discovery, self._kinds, self._width = discovery, kinds, width
        self._lock = threading.Lock()
        self._last_members: LRUCache[str, set[ObjectRef]] = LRUCache(MAX_SETS)

    def plan_deletions(self, work: Work) -> None:
        """Without `prune`, only revisions beyond their history limit go."""
        request = work.request
        revisioned = [ref for ref, intent in work.intents.items() if intent.policy.revision_of]
        if request.prune:
            work.recorded = self._records.read(work)
            reach = work.recorded.including(Reach.of(work.intents, request.set))
        elif revisioned:
            reach = Reach.of(revisioned, request.set)
        else:
            return
        resources = self._resources(work, reach)
        strays = self._strays(work, list(resources.values()), reach)
        if request.prune:
            strays |= self._unlabelled_strays(work, strays, resources)
        history, expired = self._history(work, revisioned, strays)
        for ref in sorted(strays, key=self._kinds.position, reverse=True):
            live, resource = strays[ref], resources[ref[:2]]
            if (
                ref in history
                or live["metadata"].get("deletionTimestamp")
                or not (request.prune or ref in expired)
            ):
                work.lingering[ref] = live
            elif self._is_protected(work, ref, live):
                work.lingering[ref] = live
                work.kept.insert(0, ref)
                if changes := object_changes(release_edits(live, request.set), ref.kind):
                    action = Action(
                        "update", ref, resource.api_version, "kept", changes, uid=live["metadata"]["uid"]
                    )
                    work.deletions.append(Step(action, resource))
            else:
                action = Action("delete", ref, resource.api_version, "removed", uid=live["metadata"]["uid"])
                work.deletions.append(Step(action, resource))
        if request.prune:
            with self._lock:
                self._last_members[request.set.id] = {
                    *work.intents,
                    *(step.action.ref for step in work.deletions),
                }

    def update_record(self, work: Work, outcomes: tuple[Outcome, ...]) -> None:
        """After a run. One process may narrow the record while another creates, so each looks again afterwards."""
        deleted = {o.action.ref for o in outcomes if o.action.verb == "delete" and o.status == "done"}
        with self._lock:
            self._last_members.get(work.request.set.id, set()).difference_update(deleted)
        if any(outcome.action.verb == "create" and outcome.status == "done" for outcome in outcomes):
            self._records.cover(work, from_cache=False)
        if work.recorded is None or any(outcome.status != "done" for outcome in outcomes):
            return
        left = Reach.of([*work.intents, *work.lingering], work.request.set)
        before = work.recorded.including(left)
        if (before == left and left.kinds) or not self._records.narrow(work, before, left):
            return
        gone = {step.action.uid for step in work.deletions if step.action.verb == "delete"}
        doubted = (
            before
            if before.namespaces != left.namespaces
            else before._replace(kinds=before.kinds - left.kinds)
        )
        latecomers = [
            ref
            for resource in self._resources(work, doubted).values()
            for ref, live in self._list(work, resource, sorted(doubted.namespaces)).items()
            if _is_member(work, live) and live["metadata"]["uid"] not in gone
        ]
        self._records.cover(work, Reach.of(latecomers, work.request.set), from_cache=False)

    def retain(self, set_ids: set[str]) -> None:
        with self._lock:
            for set_id in self._last_members.keys() - set_ids:
                del self._last_members[set_id]

    def _is_protected(self, work: Work, ref: ObjectRef, live: Obj) -> bool:
        if is_kept(live) or (
            self._kinds.of(ref.group, ref.kind).protected and not work.request.delete_protected
        ):
            return True
        # Deleting these would take along what is wanted or kept. They come last, so all that is known.
        staying = [*work.intents, *work.kept]
        if ref[:2] == NAMESPACE:
            holds_record = bool(staying) and ref.name == work.request.set.namespace
            return holds_record or any(other.namespace == ref.name for other in staying)
        if ref[:2] == CRD:
            defined = (self._discovery.find_any_version(*kind) for kind in {other[:2] for other in staying})
            return any(found and f"{found.plural}.{found.group}" == ref.name for found in defined)
        return False

    def _resources(self, work: Work, reach: Reach) -> dict[tuple[str, str], Resource]:
        in_use = {ref[:2]: resource for ref, resource in work.resources.items()}
        found = {
            kind: in_use.get(kind) or self._discovery.find_any_version(*kind) for kind in sorted(reach.kinds)
        }
        return {kind: resource for kind, resource in found.items() if resource is not None}

    def _strays(self, work: Work, resources: list[Resource], reach: Reach) -> dict[ObjectRef, Obj]:
        """The true members that are not desired, as outlines or whole."""
        object_set = work.request.set
        scopes = {
            resource: sorted(reach.namespaces) if resource.namespaced else [""] for resource in resources
        }
        selector = self._cache.selector
        sees_all = all(
            selector.matches(intent.body["metadata"]["labels"]) for intent in work.intents.values()
        )
        stores = (
            self._cache.current((resource, name) for resource, names in scopes.items() for name in names)
            if sees_all and work.intents
            else {}
        )
        labelled: dict[ObjectRef, Obj] = {}
        for store in set(stores.values()):
            if work.evidence is not None:
                work.evidence.setdefault(store, store.version(object_set.id))
            members = store.members(object_set.id).items()
            labelled |= {ref: entry.outline for ref, entry in members if ref not in work.intents}
        unseen = [
            (r, missed)
            for r, names in scopes.items()
            if (missed := [n for n in names if (r, n) not in stores])
        ]
        for listed in map_parallel(lambda scope: self._list(work, *scope), unseen, self._width):
            labelled |= listed
            work.evidence = None
        return {
            ref: live for ref, live in labelled.items() if ref not in work.intents and _is_member(work, live)
        }

    def _unlabelled_strays(
        self, work: Work, found: dict[ObjectRef, Obj], resources: dict[tuple[str, str], Resource]
    ) -> dict[ObjectRef, Obj]:
        """No list finds a member that lost its label just before it left the set, but we may remember it.

        Its kind joins `resources`: another process may have dropped it from the record.
        """
        with self._lock:
            missing = self._last_members.get(work.request.set.id, set()) - work.intents.keys() - found.keys()
        resources |= self._resources(work, Reach.of(missing, work.request.set))
        wanted = {ref: resources[ref[:2]] for ref in sorted(missing) if ref[:2] in resources}
        if not wanted:
            return {}
        work.evidence = None
        present = self._reader.read(wanted, wanted.keys(), work.request.set)
        return {ref: live for ref, live in present.items() if _is_member(work, live)}

    def _list(self, work: Work, resource: Resource, namespaces: list[str]) -> dict[ObjectRef, Obj]:
        try:
            return self._reader.members(resource, namespaces, work.request.set)
        except ApiError as error:
            if error.status != 404:
                raise
        # Only this version may be gone, and then the members are still there.
        self._discovery.forget(resource)
        successor = self._discovery.find_any_version(resource.group, resource.kind)
        return self._reader.members(successor, namespaces, work.request.set) if successor else {}

    def _history(
        self, work: Work, revisioned: list[ObjectRef], strays: dict[ObjectRef, Obj]
    ) -> tuple[set[ObjectRef], set[ObjectRef]]:
        """The earlier revisions that stay, and those that go. A new revision gets the next number."""
        history, expired = set(), set()
        for ref in revisioned:
            intent = work.intents[ref]
            earlier = earlier_revisions(ref, intent.policy, strays)
            history.update(earlier[: intent.policy.revision_history])
            expired.update(earlier[intent.policy.revision_history :])
            number = 1 + (revision_number(strays[earlier[0]]) if earlier else 0)
            intent.desired.at_creation["metadata"]["annotations"][REVISION_NUMBER_ANNOTATION] = str(number)
        return history, expired


def _is_member(work: Work, live: Obj) -> bool:
    controller, parent = controller_of(live), work.request.set.parent
    is_anothers = parent is not None and controller is not None and controller.get("uid") != parent.uid
    return marks.is_sealed(live, work.request.set.id) and not is_anothers
