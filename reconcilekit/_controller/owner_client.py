"""Reading one owner, and patching it without a resourceVersion. Every reply brings our copy of it up to date."""

from collections.abc import Callable

from reconcilekit._api.errors import is_failed_test, is_not_found
from reconcilekit._api.wire import CONFIG_MAPS, JSON_PATCH, Resource
from reconcilekit._controller.owner import OvertakenError, OwnerGoneError, digest, operation
from reconcilekit._controller.owner_copy import OwnerCopy
from reconcilekit._objects.errors import ApiError
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._reconciler.engine import Engine
from reconcilekit._reconciler.reconciler import Reconciler, engine_of
from reconcilekit._sets.marks import readable_name


class OwnerClient:
    __slots__ = ("_api_version", "_reconciler", "copy", "ref", "uid")

    def __init__(self, reconciler: Reconciler, owner: Obj, *, is_watched: bool) -> None:
        self._reconciler, self._api_version = reconciler, owner["apiVersion"]
        self.ref, self.uid = ref_of(owner), owner["metadata"]["uid"]
        self.copy = OwnerCopy(is_watched=is_watched)
        self.copy.offer(owner)

    @property
    def engine(self) -> Engine:
        return engine_of(self._reconciler)

    @property
    def manager(self) -> str:
        return self._reconciler.manager

    @property
    def resource(self) -> Resource:
        return self.engine.discovery.require(self._api_version, self.ref.kind)

    def current(self) -> Obj:
        """Our copy, after a read if it is in doubt."""
        if self.copy.is_doubted:
            self.read()
        return self.copy.owner

    def read(self) -> Obj:
        asked_at = self.copy.version
        live = self.engine.api.get(self.resource, self.ref)
        if live is None or live["metadata"]["uid"] != self.uid:
            self.copy.is_doubted = True  # the 404 may be a stray one, so only a watch makes us forget it
            raise OwnerGoneError(f"{self.ref} was deleted or replaced")
        self.copy.take(live, asked_at, is_write=False)
        return live

    def patch(
        self,
        steps: list[Obj],
        is_done: Callable[[Obj], bool],
        *,
        subresource: str = "",
        dry_run: bool = False,
    ) -> Obj:
        """The server applies the steps to the newest version, so writes to other fields are no conflict."""
        resource, asked_at = self.resource, self.copy.version
        path = resource.path_of(self.ref, subresource)
        query = {
            "fieldManager": self.manager,
            "fieldValidation": "Ignore",
            "dryRun": "All" if dry_run else "",
        }
        steps = [operation("test", ("metadata", "uid"), self.uid), *steps]
        try:
            reply = self.engine.api.request("PATCH", path, query, steps, content_type=JSON_PATCH)
        except ApiError as error:
            if is_not_found(error):
                self.read()
                # The owner exists, so the 404 means that its CRD lost the status subresource.
                self.engine.discovery.forget(resource)
            if not is_failed_test(error):
                raise
        else:
            if not dry_run:
                self.copy.take(reply, asked_at, is_write=True)
            return reply
        if is_done(current := self.read()):  # we sent it twice, because a reply was lost
            return current
        raise OvertakenError(f"{self.ref}: someone rearranged it as we wrote, so nothing was written")

    def note_ref(self, purpose: str) -> ObjectRef:
        """A ConfigMap that holds what we keep about the owner and cannot put in its status."""
        suffix = f"{purpose}-{digest([self.manager, self.uid]).hex()[:10]}"
        namespace = self.ref.namespace or self.engine.api.credentials.namespace
        return ObjectRef("", "ConfigMap", namespace, readable_name(self.ref.name, suffix))

    def write_note(self, purpose: str, data: Obj) -> None:
        """It is deleted with the owner."""
        ref = self.note_ref(purpose)
        reference = {
            "apiVersion": self._api_version,
            "kind": self.ref.kind,
            "name": self.ref.name,
            "uid": self.uid,
        }
        about = {"name": ref.name, "namespace": ref.namespace, "ownerReferences": [reference]}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": about, "data": data}
        self.engine.api.apply(CONFIG_MAPS, body, self.manager)
