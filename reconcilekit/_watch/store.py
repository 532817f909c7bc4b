"""What one watch knows of our own objects of one kind."""

import itertools
import sys
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from typing import NamedTuple

import orjson
from cachetools import FIFOCache

from reconcilekit._api.client import Api
from reconcilekit._api.wire import Resource
from reconcilekit._kinds.readiness import Readiness
from reconcilekit._kinds.table import KindInfo
from reconcilekit._objects.identity import ObjectRef, is_going, ref_of
from reconcilekit._objects.limits import shallow
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.plain import packed
from reconcilekit._objects.selectors import Selector
from reconcilekit._objects.versions import Version, is_newer, parse_version, version_of
from reconcilekit._ownership.verdict import content_hash, outline
from reconcilekit._sets import marks, members
from reconcilekit._telemetry import log, measure
from reconcilekit._watch.informers import Informer
from reconcilekit._watch.machine import WatchMachine, WatchState

# A watch that has not shown one of our own writes after this long is behind. Later still, it is replaced.
ECHO_TIMEOUT = 2.0
_GIVE_UP_AFTER = 10.0
_VERSIONS_RECALLED = 4096
_WORTH_COMPRESSING = 2048  # bytes of an outline. zlib takes long to set up, and gives up the GIL
_versions = itertools.count(1)


class MemberEvent(NamedTuple):
    """Something that we did not do happened to a member of a set."""

    set_id: str
    ref: ObjectRef
    drifted: bool


class Entry:
    """`proven` is the token of the intent that the outline proved settled.

    For an object that its outline cannot prove settled, `sensitive` makes any change count as drift.
    """

    __slots__ = (
        "_outline",
        "content",
        "is_going",
        "is_kept_by_hand",
        "proven",
        "readiness",
        "sensitive",
        "set_id",
        "uid",
        "version",
    )

    def __init__(self, live: Obj, manager: str, kind_info: KindInfo, resource: Resource) -> None:
        self.uid: str = live["metadata"]["uid"]
        self.version = version_of(live)
        set_id = marks.label(live, marks.SET_LABEL) or marks.label(live, marks.RECORD_LABEL)
        self.set_id = sys.intern(set_id or "")
        self.content = content_hash(live)
        self.is_going = is_going(live)
        self.is_kept_by_hand = members.is_kept_by_hand(live, manager)
        try:
            self.readiness = kind_info.readiness(live, has_status=resource.has_status)
        except Exception as error:  # a user's rule that fails on one object must not end the watch
            name = type(error).__name__
            log("error", "readiness.failed", object=str(ref_of(live)), error=name)
            self.readiness = Readiness(False, f"its readiness rule raised {name}")
        text = packed(outline(live, manager))
        self._outline = zlib.compress(text, 1) if len(text) > _WORTH_COMPRESSING else text
        self.proven = ""
        self.sensitive = False

    @property
    def outline(self) -> Obj:
        is_json = self._outline.startswith(b"{")
        shape: Obj = orjson.loads(self._outline if is_json else zlib.decompress(self._outline))
        return shape

    def looks_like(self, other: "Entry") -> bool:
        return self.uid == other.uid and self._outline == other._outline

    def drifted_from(self, earlier: "Entry") -> bool:
        return not self.looks_like(earlier) or (earlier.sensitive and self.content != earlier.content)


class Store(Informer):
    """Trust its entries only while `is_current()`.

    Replies and events race. Versions that are numbers say which is the later. Others have only the order of the
    watch: a reply is ahead of the watch until the watch has shown its very version.

    A list outranks every reply that came before it began, whatever the versions say: a restore of etcd brings old
    versions back.
    """

    def __init__(
        self,
        api: Api,
        resource: Resource,
        namespace: str,
        selector: Selector,
        make_entry: Callable[[Obj], Entry],
        notify: Callable[[MemberEvent], None],
    ) -> None:
        super().__init__(resource, namespace)
        self._selector = selector
        self._make_entry, self._notify = make_entry, notify
        self._entries: dict[ObjectRef, Entry] = {}
        self._members: dict[str, set[ObjectRef]] = {}
        self._set_versions: dict[str, int] = {}
        self._position: Version = 0  # the watch has shown every change up to this version
        self._passed: FIFOCache[tuple[str, Version], None] = FIFOCache(_VERSIONS_RECALLED)  # with their UIDs
        # The watch's own view of the unechoed entries whose versions cannot be compared.
        self._shown: dict[ObjectRef, Entry | None] = {}
        self._unechoed: dict[ObjectRef, float] = {}  # entries ahead of the watch, and when their event is due
        self._deleted: dict[str, str] = {}  # UID to set, of what we deleted and the watch has yet to see go
        # Of `_unechoed` and `_deleted`, those from before the list that is under way.
        self._older_replies: set[ObjectRef] = set()
        self._older_deletes: set[str] = set()
        self._writing: Counter[ObjectRef] = Counter()
        self._held: dict[ObjectRef, MemberEvent] = {}
        self.last_used = time.monotonic()
        self._went_back = False
        query = {"labelSelector": selector.text}
        machine = WatchMachine(
            api, resource, namespace, query, patience=inf, on_progress=self._advance, on_list=self._begin_list
        )
        self._start(machine, machine.events())

    def is_current(self) -> bool:
        self.last_used = now = time.monotonic()
        if not (self._unechoed and self._machine.current):
            return self._machine.current
        with self._lock:
            overdue = now - next(iter(self._unechoed.values()), now)
        if overdue > _GIVE_UP_AFTER:
            log("warning", "watch.behind", kind=self.resource.kind, namespace=self.namespace)
            self._machine.start_over()
        return overdue <= 0 and self._machine.current

    def get(self, ref: ObjectRef) -> Entry | None:
        return self._entries.get(ref)

    def members(self, set_id: str) -> dict[ObjectRef, Entry]:
        with self._lock:
            return {ref: self._entries[ref] for ref in self._members.get(set_id, ())}

    def set_ids(self) -> set[str]:
        with self._lock:
            return set(self._members)

    def version(self, set_id: str) -> int | None:
        """It moves whenever a member's content or readiness does."""
        return self._set_versions.get(set_id)

    def remember(self, live: Obj) -> Entry | None:
        """Take in the reply to a read or a write, ahead of its event. Returns the entry if it is as `live` is."""
        if not self._selector.matches(live["metadata"].get("labels") or {}):
            return None
        ref = ref_of(live)
        entry = self._entries.get(ref)  # the event often overtakes the reply, and a read often brings no news
        if entry is None or entry.version != version_of(live) or entry.content != content_hash(live):
            entry = self._make_entry(live)
        with self._lock:
            known = self._entries.get(ref)
            # If the watch is past this version, what it shows is newer, be that a deletion.
            if self._is_ahead(entry, known) and not self.ended:
                shown = self._shown.get(ref, known)
                self._put(ref, entry)
                self._older_replies.discard(ref)
                self._unechoed.setdefault(ref, time.monotonic() + ECHO_TIMEOUT)
                if not self._is_ordered(entry.version, known):
                    self._shown[ref] = shown
                known = entry
            if known is not None and known.content == entry.content and known.readiness == entry.readiness:
                self._held.pop(ref, None)
            return known if known is not None and known.content == entry.content else None

    def forget(self, ref: ObjectRef, uid: str) -> None:
        """Take in that we deleted an object. If it lingers, its set hears when it has vanished."""
        with self._lock:
            self._held.pop(ref, None)
            if (known := self._entries.get(ref)) is not None and known.uid == uid:
                self._deleted[uid] = known.set_id
                if not known.is_going:  # else the watch has shown it lingering, and will not do so again
                    self._drop(ref)

    @contextmanager
    def writing(self, ref: ObjectRef) -> Iterator[None]:
        """An event can overtake the reply to our write. Delay its notice until the reply shows who wrote."""
        with self._lock:
            self._writing[ref] += 1
        try:
            yield
        finally:
            with self._lock:
                self._writing[ref] -= 1
                if not self._writing[ref]:
                    del self._writing[ref]
                    if (held := self._held.pop(ref, None)) is not None:
                        self._notify(held)

    def _begin_list(self) -> None:
        with self._lock:
            self._older_replies, self._older_deletes = set(self._unechoed), set(self._deleted)

    def _end(self) -> None:
        for ref in list(self._entries):
            self._vanish(ref, silently=self.failure is None and not self._went_back)

    def _is_ordered(self, version: Version, known: Entry | None) -> bool:
        is_number = isinstance(version, int) and isinstance(self._position, int)
        return is_number and (known is None or isinstance(known.version, int))

    def _is_ahead(self, reply: Entry, known: Entry | None) -> bool:
        latest = known.version if known else 0
        if self._is_ordered(reply.version, known):
            return bool(is_newer(reply.version, self._position) and is_newer(reply.version, latest))
        return reply.version != latest and (reply.uid, reply.version) not in self._passed

    def _take(self, deleted: bool, live: Obj) -> None:
        ref, uid, version = ref_of(live), live["metadata"]["uid"], version_of(live)
        known = self._entries.get(ref)
        is_news = not deleted and (known is None or known.version != version)
        entry = self._make_entry(shallow(live)) if is_news else None
        with self._lock:
            known = self._entries.get(ref)
            if self._is_ordered(version, known):
                is_behind = known is not None and ref in self._unechoed and is_newer(known.version, version)
            else:
                is_behind = self._note_unordered(ref, uid, version, known)
            is_behind = is_behind and (deleted or ref not in self._older_replies)
            if uid in self._older_deletes and not deleted and not is_going(live):
                self._deleted.pop(uid, None)  # our delete was undone
            if not deleted and entry is None and (known is None or known.version != version):
                entry = self._make_entry(shallow(live))  # a reply came in meanwhile
            if not is_behind:
                self._show(ref, None if deleted else entry or known)
            elif ref in self._shown:
                self._shown[ref] = entry
            set_id = self._deleted.pop(uid, None) if deleted else None
            if set_id is not None and known is None and not self._machine.position:
                self._notify(MemberEvent(set_id, ref, True))  # it may have lingered while the watch was down
            # The items of a list are in no order.
            if self._machine.position and is_newer(version, self._position) is not False:
                self._position = version

    def _note_unordered(self, ref: ObjectRef, uid: str, version: Version, known: Entry | None) -> bool:
        """Note that the watch is past this version and the one before. True if a reply is still ahead of it."""
        self._passed[uid, version] = None
        if (earlier := self._shown.get(ref, known)) is not None:
            self._passed[earlier.uid, earlier.version] = None
        return ref in self._shown and known is not None and known.version != version

    def _show(self, ref: ObjectRef, entry: Entry | None) -> None:
        """Let the watch's view of an object stand."""
        known = self._entries.get(ref)
        self._unechoed.pop(ref, None)
        self._shown.pop(ref, None)
        if entry is None and known is not None:
            self._vanish(ref)
        elif entry is not None and (known is None or known.version != entry.version):
            self._arrive(ref, entry, known)

    def _arrive(self, ref: ObjectRef, entry: Entry, known: Entry | None) -> None:
        if entry.uid in self._deleted:
            if entry.is_going:
                self._put(ref, entry)
            return
        self._put(ref, entry)
        if known is None:
            if self._position:
                self._announce(MemberEvent(entry.set_id, ref, True))
        elif (drifted := entry.drifted_from(known)) or entry.readiness != known.readiness:
            self._announce(MemberEvent(known.set_id, ref, drifted))

    def _vanish(self, ref: ObjectRef, *, silently: bool = False) -> None:
        entry = self._entries[ref]
        if not silently:
            # The end of a lingering object is news even during our own write, whose reply cannot tell of it.
            (self._notify if entry.is_going else self._announce)(MemberEvent(entry.set_id, ref, True))
        self._drop(ref)

    def _advance(self) -> None:
        with self._lock:
            position = parse_version(self._machine.position) if self._machine.position else self._position
            if self._is_ordered(position, None) and is_newer(self._position, position):
                # etcd was restored without a bump, so the versions that we hold will be given out again.
                self._went_back = True
                self._machine.stop()
            self._position = position
            has_listed = self._machine.position and self._machine.state is WatchState.LISTING
            for ref in list(self._unechoed):
                is_passed = ref not in self._shown and is_newer(self._entries[ref].version, position) is False
                if is_passed or (has_listed and ref in self._older_replies):
                    self._vanish(ref)  # it came and went while the watch was down
                elif ref in self._shown and has_listed:
                    # A list skips versions, so the echo may never come. If the reply is the later, it will.
                    self._show(ref, self._shown[ref])
            if has_listed:
                self._older_replies, self._older_deletes = set(), set()
                # No echo could come during the list.
                self._unechoed = dict.fromkeys(self._unechoed, time.monotonic() + ECHO_TIMEOUT)
            self._lock.notify_all()

    def _announce(self, event: MemberEvent) -> None:
        if event.ref in self._writing:
            self._held[event.ref] = event
        else:
            self._notify(event)

    def _put(self, ref: ObjectRef, entry: Entry) -> None:
        known = self._entries.get(ref)
        if known is not None and known.set_id != entry.set_id:
            self._notify(MemberEvent(known.set_id, ref, True))  # the set that lost the object must hear of it
            self._drop(ref)
            known = None
        if known is None:
            self._members.setdefault(entry.set_id, set()).add(ref)
            measure("cache_objects", +1)
        else:
            entry.sensitive = known.sensitive
            entry.proven = known.proven if entry.looks_like(known) else ""
        self._entries[ref] = entry
        if known is None or (known.content, known.readiness) != (entry.content, entry.readiness):
            self._set_versions[entry.set_id] = next(_versions)

    def _drop(self, ref: ObjectRef) -> None:
        set_id = self._entries.pop(ref).set_id
        self._unechoed.pop(ref, None)
        self._shown.pop(ref, None)
        self._members[set_id].remove(ref)
        self._set_versions[set_id] = next(_versions)
        if not self._members[set_id]:
            del self._members[set_id], self._set_versions[set_id]
        measure("cache_objects", -1)
