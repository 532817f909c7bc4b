"""Leader election on a Lease, with the fields and the timing of client-go, so that either can follow the other."""

import math
import random
import socket
import threading
import uuid
from datetime import UTC, datetime

from reconcilekit._api.client import Api, requeueing
from reconcilekit._api.errors import is_conflict, is_forbidden, is_not_found, is_rejected
from reconcilekit._api.wire import Resource
from reconcilekit._auth.credentials import Credentials
from reconcilekit._http import guards
from reconcilekit._objects.errors import ApiError, CredentialsError, ReconcileKitError
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.text import clip, inert
from reconcilekit._process.fence import Fence, now
from reconcilekit._telemetry import log

LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases", namespaced=True)
_METHODS = {"get": "GET", "create": "POST", "update": "PUT"}
# A standby asks a little more often than once a retry period, so that it leads within one.
_STANDBY_JITTER = (0.6, 0.8)


class Lease:
    """One thread runs `keep`, which moves the fence's deadline. A request that hangs therefore cannot extend it."""

    def __init__(self, credentials: Credentials, name: str, duration: float, fence: Fence) -> None:
        self._namespace, self._name, self.fence = credentials.namespace, name, fence
        self._duration = duration
        self.renew_deadline, self.retry_period = duration * 10 / 15, duration * 2 / 15
        # A host name alone would be shared with the container's previous run, and with pods on the host's network.
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        # It has its own connections, and a timeout that leaves room for another try before the deadline.
        self._api = Api(credentials, timeout=self.renew_deadline / 2)
        self._live: Obj | None = None
        self._spec: Obj = {}  # the last that we saw; it outlasts a deleted Lease
        self._changed_at = now()
        self._allowed: set[str] = set()  # verbs that have worked
        self._may_hold = False  # true from our first write on, whose reply may be lost
        self._ended = threading.Event()
        self._releases = False

    def __str__(self) -> str:
        return f"{self._namespace}/{self._name}"

    def keep(self) -> None:
        """Stand by, then lead, until `end` or until the Lease is lost. It raises what trying again cannot mend."""
        guards.exempt.set(True)
        requeueing.set(True)  # this loop is the retry
        try:
            while not (self._ended.is_set() or self.fence.has_expired):
                began = now()
                self._acquire_or_renew()
                share = 1 if self.fence.has_opened else random.uniform(*_STANDBY_JITTER)
                self._ended.wait(max(began + self.retry_period * share - now(), 0))
            if self._releases and self._may_hold:
                self._release()
        finally:
            self._api.close()

    def end(self, *, release: bool) -> None:
        self._releases = release
        self._ended.set()

    @property
    def _holder(self) -> str:
        return str(self._spec.get("holderIdentity") or "")

    def _acquire_or_renew(self) -> None:
        try:
            # A leader writes without reading. The resourceVersion shows whether it should have.
            if self._holder == self.identity and self._live is not None and self._claim():
                return
            self._read()
            if self._holder != self.identity and self.fence.has_opened:
                self.fence.expire()
            elif self._holder in ("", self.identity) or self._has_run_out():
                self._claim()
        except _UnusableError as unusable:
            raise unusable.error from None
        except ReconcileKitError as error:
            log("warning", "lease.failed", lease=str(self), error=str(error))

    def _has_run_out(self) -> bool:
        """By our clock, since we saw it change. The holder's timestamps come from another clock."""
        return bool(now() >= self._changed_at + (self._spec.get("leaseDurationSeconds") or 0))

    def _claim(self) -> bool:
        if self._ended.is_set() or self.fence.has_expired:
            return False
        began, stamp = now(), _timestamp()  # a standby may start counting before our reply arrives
        spec = {"leaseDurationSeconds": math.ceil(self._duration), "renewTime": stamp}
        if self._holder != self.identity:
            transitions = self._spec.get("leaseTransitions", 0) + 1 if self._spec else 0
            spec |= {"holderIdentity": self.identity, "acquireTime": stamp, "leaseTransitions": transitions}
        self._may_hold = True
        if not self._write(spec):
            return False
        if now() < began + self.renew_deadline:  # a standby whose claim took too long renews before it leads
            self.fence.open_until(began + self.renew_deadline)
        return True

    def _release(self) -> None:
        stamp = _timestamp()
        spec = {"holderIdentity": "", "leaseDurationSeconds": 1, "acquireTime": stamp, "renewTime": stamp}
        try:
            self._read()
            if self._live is not None and self._holder == self.identity and self._write(spec):
                log("info", "lease.released", lease=str(self))
        except (ReconcileKitError, _UnusableError) as error:
            log("warning", "lease.failed", lease=str(self), error=str(error))

    def _read(self) -> None:
        try:
            self._observe(self._request("get"))
        except ApiError as error:
            if not is_not_found(error):
                raise
            if self._live is not None:  # its holder does not know yet, and gets a whole duration to find out
                self._live, self._changed_at = None, now()

    def _write(self, changes: Obj) -> bool:
        """False if someone else wrote first."""
        metadata = {"name": self._name, "namespace": self._namespace}
        base = self._live or {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": metadata}
        try:
            self._observe(
                self._request("update" if self._live else "create", base | {"spec": self._spec | changes})
            )
        except ApiError as error:
            if is_conflict(error) or (self._live and is_not_found(error)):
                return False
            raise
        return True

    def _observe(self, live: Obj) -> None:
        holder, spec = self._holder, live.get("spec") or {}
        if spec != self._spec:
            self._changed_at = now()
        self._live, self._spec = live, spec
        if self._holder not in ("", holder, self.identity):
            log("info", "lease.held", lease=str(self), holder=inert(clip(self._holder, 300)))

    def _request(self, verb: str, body: Obj | None = None) -> Obj:
        path = LEASES.path(self._namespace, "" if verb == "create" else self._name)
        try:
            reply = self._api.request(_METHODS[verb], path, {"fieldManager": body and "reconcilekit"}, body)
        except ApiError as error:
            if is_conflict(error) or (is_not_found(error) and verb != "create"):
                self._allowed.add(verb)
                raise
            if is_forbidden(error):
                needed = f"The Lease {self} needs the permission to {verb} leases in {LEASES.group}"
                rule = f"{{apiGroups: [{LEASES.group}], resources: [leases], verbs: [{', '.join(_METHODS)}]}}"
                advice = f"Add the rule {rule} to a Role in {self._namespace}, or pass lease=False"
                error.args = (f"{needed}: {error}. {advice}",)
            # A refusal of what has worked may pass: a server that has just started refuses everyone for a moment.
            if is_rejected(error) and verb not in self._allowed:
                raise _UnusableError(error) from None
            raise
        except CredentialsError as error:
            if not self._allowed:
                raise _UnusableError(error) from None
            raise
        self._allowed.add(verb)
        return reply


class _UnusableError(Exception):
    """Carries an error that no retry mends past the handlers of those that pass."""

    def __init__(self, error: ReconcileKitError) -> None:
        super().__init__(str(error))
        self.error = error


def _timestamp() -> str:
    """A MicroTime, which must have exactly six decimals."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
