"""The newest copy of one owner that we know of, and whether it can be trusted.

Copies come from two sides, which race: a watch or a caller offers them, and the server replies with them.
"""

import threading

import orjson

from reconcilekit._controller.owner import as_offered, input_digest, is_paused
from reconcilekit._objects.identity import is_going
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.plain import packed
from reconcilekit._objects.versions import Version, is_newer, version_of
from reconcilekit._reconciler.rules import OwnerState, foreign_finalizers, state_of

_lock = threading.Lock()  # for all owners, since it is held only for a moment


class OwnerCopy:
    __slots__ = (
        "_offered",
        "body",
        "finalizers",
        "input",
        "is_doubted",
        "is_halted",
        "is_watched",
        "version",
        "was_orphaning",
        "written",
    )

    def __init__(self, *, is_watched: bool) -> None:
        self.is_watched = is_watched  # a watch offers every change, so a patch need not read the owner first
        self.is_doubted = not is_watched  # the server must be asked before the copy is used
        self.body = b""  # as JSON, because a fleet's owners are many
        self.input = b""  # a digest of all that people state
        self.finalizers: tuple[str, ...] = ()  # those of others
        self.version: Version = 0
        self.written: Version = 0  # after our last write
        self.is_halted = False  # paused, or being deleted
        self.was_orphaning = False  # whether any copy had the finalizer of --cascade=orphan
        self._offered: Version = 0

    @property
    def owner(self) -> Obj:
        owner: Obj = orjson.loads(self.body)
        return owner

    def offer(self, owner: Obj, *, is_listed: bool = False) -> bool:
        """A copy that may be older than a reply which we have had. True if it is news."""
        version = version_of(owner)
        with _lock:
            self._note_orphaning(owner)
            offered, self._offered = self._offered, version or self._offered
            if self.body and (version in (0, self.version) or (version == offered and not is_listed)):
                return False
            is_news = is_newer(version, self.version) if self.body else True
            # After a restore of etcd, versions go back. Only the server can tell that from a late copy.
            if is_news is False and not (is_listed or is_newer(offered, version)):
                return False
            self.is_doubted |= not is_news
            self._store(owner)
            return True

    def take(self, reply: Obj, asked_at: Version, *, is_write: bool) -> None:
        """The server's answer to a request that was sent while we held the version `asked_at`."""
        version = version_of(reply)
        with _lock:
            self._note_orphaning(reply)
            self.written = version if is_write else self.written
            is_news = self.version == asked_at or is_newer(version, self.version)
            self.is_doubted = is_news is None
            if is_news and version != self.version:
                self._store(reply)

    def _note_orphaning(self, owner: Obj) -> None:
        self.was_orphaning |= state_of(owner, owner["metadata"]["uid"]) is OwnerState.ORPHANING

    def _store(self, owner: Obj) -> None:
        owner = as_offered(owner)
        self.body, self.input, self.version = packed(owner), input_digest(owner), version_of(owner)
        self.finalizers = tuple(foreign_finalizers(owner))
        self.is_halted = is_going(owner) or is_paused(owner)
