"""Storing what a recreate must keep, from before the old object is deleted until the new one has it.

It is a note in the set's record. What is secret or large goes into a Secret, which the note then names.
"""

import base64
import zlib
from dataclasses import dataclass

import orjson

from reconcilekit._api.client import Api
from reconcilekit._api.errors import is_conflict, is_forbidden
from reconcilekit._api.wire import SECRETS, STATEFUL_SETS, Resource
from reconcilekit._diff.managed_fields import handed_back, ownership_patch
from reconcilekit._kinds.table import SECRET
from reconcilekit._objects.errors import ApiError, InputError
from reconcilekit._objects.identity import ObjectRef, is_going
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.plain import canonical
from reconcilekit._ownership.intent import Intent
from reconcilekit._ownership.remnant import ADOPTS, remnant_of, replacement
from reconcilekit._ownership.takeover import repair_manager
from reconcilekit._reconciler import orphans
from reconcilekit._reconciler.records import RecordKeeper
from reconcilekit._reconciler.steps import Plan
from reconcilekit._sets import marks, notes

_NOTE = "recreate-"
_LONGEST_NOTE = 16_384  # all of an object's annotations may take 256 KiB
_ATTEMPTS = 5


@dataclass(frozen=True, slots=True)
class Remnants:
    """Of one set, during one pass."""

    _api: Api
    _plan: Plan
    _record: RecordKeeper

    def save(self, intent: Intent, live: Obj) -> None:
        remnant, name = remnant_of(intent, live), self._note_name(intent.ref)
        is_stored = remnant == self._stored(name)
        is_needed = not is_stored and replacement(intent, remnant) != intent.for_creation()
        try:
            if ADOPTS in remnant and not is_going(live):
                self._record.note(orphans.note_name(intent.ref), orphans.note_of(live, intent.set))
            if is_stored:
                return
            if is_needed or ADOPTS in remnant:  # after a crash, fewer replicas may be desired
                self._store(name, intent, remnant)
            else:
                self._drop(name)
        except ApiError as error:
            if is_needed or not is_forbidden(error):
                raise

    def _store(self, name: str, intent: Intent, remnant: Obj) -> None:
        text = canonical(remnant)
        if not intent.is_secret and len(text) <= _LONGEST_NOTE:
            if self._holder(name):
                self._drop(name)
            self._record.note(name, text.decode())
            return
        namespace = intent.ref.namespace or self._plan.request.set.namespace
        metadata: Obj = {"name": f"reconcilekit-{name}", "namespace": namespace}
        # The note comes first, so that a crash leaves no Secret that nothing names.
        self._record.note(name, f"{namespace}/{metadata['name']}")
        if intent.set.owner and intent.set.owner.can_own(namespace):
            metadata["ownerReferences"] = [marks.reference_of(intent.set)]
        data = {"remnant": base64.b64encode(zlib.compress(text)).decode()}
        holder = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
        self._api.apply(SECRETS, holder, intent.set.manager)

    def load(self, intent: Intent) -> Obj | None:
        """For an object that is missing. The record is read afresh: another process may have begun the recreate."""
        name = self._note_name(intent.ref)
        if name in self._record.notes or (intent.policy.grow and not self._record.is_new):
            try:
                self._record.read_notes()
            except ApiError as error:
                # If we may not read the record, we cannot have stored anything in it.
                if name in self._record.notes or not is_forbidden(error):
                    raise
        return self._stored(name)

    def finish(self, resource: Resource, intent: Intent, live: Obj) -> Obj:
        """If `live` has replaced an object, give others their fields again, or our next apply would remove them."""
        name = self._note_name(intent.ref)
        remnant, uid = self._stored(name), live["metadata"]["uid"]
        if remnant is None or remnant["metadata"]["uid"] == uid:
            return live
        manager, attempts_left = intent.set.manager, _ATTEMPTS
        while (moved := handed_back(live, remnant, manager, intent.body)) is not live:
            try:
                live = self._api.replace_fields(
                    resource, live, ownership_patch(moved), repair_manager(manager)
                )
                break
            except ApiError as error:  # a new object's controller writes its status at once
                attempts_left -= 1
                again = self._api.get(resource, intent.ref) if is_conflict(error) and attempts_left else None
                if again is None or again["metadata"]["uid"] != uid:
                    raise
                live = again
        self._drop(name)
        return live

    @property
    def orphaned(self) -> dict[ObjectRef, Obj]:
        """The old StatefulSets whose pods may have no owner."""
        return orphans.noted(self._record.notes, self._plan.request.set)

    def end_orphans(self, ref: ObjectRef) -> None:
        if old := self.orphaned.get(ref):
            orphans.end(self._api, self._plan.request.set, old)
            self._record.note(orphans.note_name(ref), None)

    def tidy(self) -> None:
        """After a pass: finish what a crash left, follow an old object that lingers, and drop what has no use."""
        names = {name for name in self._record.notes if name.startswith(_NOTE)}
        intents = self._plan.desired.intents
        desired = {self._note_name(ref): intent for ref, intent in intents.items()} if names else {}
        written = {step.action.ref for step in self._plan.writes}
        for ref, old in self.orphaned.items():
            live = self._api.get(STATEFUL_SETS, ref)
            is_old = dig(live, "metadata", "uid") == old["metadata"]["uid"]
            if live and orphans.is_heir(live) and ref in written:
                self.end_orphans(ref)  # the heir has the name of a StatefulSet that is desired again
            elif orphans.keeps_pods(live) and not (is_old and ref in written):
                self._record.note(orphans.note_name(ref), None)
        for name in sorted(names):
            intent = desired.get(name)
            if intent is None:
                if self._plan.leftovers.searched is not None:
                    self._drop(name)
                continue
            resource = self._plan.desired.resources[intent.ref]
            live = None if intent.ref in self._plan.desired.unserved else self._api.get(resource, intent.ref)
            if live is None:
                continue
            self.finish(resource, intent, live)
            if name in self._record.notes and is_going(live):
                self.save(intent, live)
            elif intent.ref not in written:
                self._drop(name)

    def _stored(self, name: str) -> Obj | None:
        text = self._record.notes.get(name, "").encode()
        try:
            if holder := self._holder(name):
                packed = dig(self._api.get(SECRETS, holder), "data", "remnant")
                text = zlib.decompress(base64.b64decode(packed)) if packed else b""
            remnant: Obj | None = orjson.loads(text) if text else None
            if remnant is None or dig(remnant, "metadata", "uid"):
                return remnant
        except (ValueError, zlib.error):
            pass
        raise InputError(
            f"{self._plan.request.set.record}: what a recreate stored is damaged. "
            f"To go on without it, remove the annotation {notes.NOTE_PREFIX}{name}"
        )

    def _drop(self, name: str) -> None:
        if holder := self._holder(name):
            self._api.delete(SECRETS, holder, {})
        if name in self._record.notes:
            self._record.note(name, None)

    def _holder(self, name: str) -> ObjectRef | None:
        """The Secret that a note names. Others can edit a note, so only the name that we would give counts."""
        namespace, _, holder = self._record.notes.get(name, "").partition("/")
        return ObjectRef(*SECRET, namespace, holder) if holder == f"reconcilekit-{name}" else None

    def _note_name(self, ref: ObjectRef) -> str:
        return _NOTE + marks.short_hash(orjson.dumps([self._plan.request.set.id, *ref]), 20)
