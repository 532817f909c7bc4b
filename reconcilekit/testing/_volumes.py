"""A stand-in for a storage driver. It binds claims and grows them, and stores nothing."""

import threading
from collections.abc import Mapping

from reconcilekit._api.client import Api
from reconcilekit._api.wire import MERGE_PATCH, Resource
from reconcilekit._diff.compare import nano_units
from reconcilekit._objects.errors import ApiError, UnreachableError
from reconcilekit._objects.identity import ObjectRef, is_going, ref_of
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._watch.claims import CLAIMS
from reconcilekit._watch.machine import WatchMachine

_VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False)
_DRIVER = "stand-in.reconcilekit.invalid"


class Volumes:
    """`has_binder` says that kube-controller-manager runs. It unbinds a claim that has no PersistentVolume."""

    def __init__(self, api: Api, namespace: str, query: Mapping[str, str], *, has_binder: bool) -> None:
        self._api, self._has_binder = api, has_binder
        self._machine = WatchMachine(api, CLAIMS, namespace, query)
        self._stopped = threading.Event()

    def serve(self) -> None:
        for change, claim in self._machine.events():
            while not self._has_tended(change, claim) and not self._stopped.wait(0.5):
                pass

    def stop(self) -> None:
        self._stopped.set()
        self._machine.stop()

    def _has_tended(self, change: str, claim: Obj) -> bool:
        """False while the server is away. A claim that it refuses to change stays as it is, as under a real driver."""
        try:
            if change == "DELETED":
                if self._has_binder:
                    self._api.delete(_VOLUMES, _volume_of(claim), {})
            elif not is_going(claim):
                self._tend(claim)
        except (ApiError, UnreachableError) as error:
            return is_lasting(error)
        return True

    def _tend(self, claim: Obj) -> None:
        spec, phase = claim["spec"], dig(claim, "status", "phase")
        size = spec["resources"]["requests"]["storage"]
        if phase == "Bound":
            if (nano_units(dig(claim, "status", "capacity", "storage")) or 0) < (nano_units(size) or 0):
                self._report(claim, {"capacity": {"storage": size}})
        elif phase == "Pending" and not self._has_binder:
            modes = spec.get("accessModes")
            self._report(claim, {"phase": "Bound", "accessModes": modes, "capacity": {"storage": size}})
        elif phase == "Pending" and not self._has_another_volume(claim):
            self._provision(claim, size)

    def _has_another_volume(self, claim: Obj) -> bool:
        """Whether the test has brought a volume of its own, which the binder is to choose."""
        spec = claim["spec"]

        def is_offered(volume: Obj) -> bool:
            if reserved := volume.get("claimRef"):
                is_named = (reserved.get("namespace"), reserved.get("name")) == ref_of(claim)[2:]
                return is_named and reserved.get("uid") in (None, claim["metadata"]["uid"])
            return (volume.get("storageClassName") or "") == (spec.get("storageClassName") or "")

        is_particular = spec.get("volumeName") or spec.get("selector")
        return bool(is_particular) or any(is_offered(each["spec"]) for each in self._api.list(_VOLUMES))

    def _provision(self, claim: Obj, size: str) -> None:
        name, copied = _volume_of(claim).name, ("accessModes", "storageClassName", "volumeMode")
        spec = {key: claim["spec"].get(key) for key in (*copied, "volumeAttributesClassName")} | {
            "capacity": {"storage": size},
            "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
            "csi": {"driver": _DRIVER, "volumeHandle": name},
        }
        stated = {key: value for key, value in spec.items() if value}
        self._api.request("POST", _VOLUMES.path(""), None, {"metadata": {"name": name}, "spec": stated})

    def _report(self, claim: Obj, status: Obj) -> None:
        """If the claim has changed since, this fails, and the event of that change follows."""
        patch = {"metadata": {"resourceVersion": claim["metadata"]["resourceVersion"]}, "status": status}
        path = CLAIMS.path_of(ref_of(claim), "status")
        self._api.request("PATCH", path, None, patch, content_type=MERGE_PATCH)


def is_lasting(error: ApiError | UnreachableError) -> bool:
    """False for what a restarting server gives, which for a moment includes 401 and 403."""
    return isinstance(error, ApiError) and error.status < 500 and error.status not in (401, 403, 429)


def _volume_of(claim: Obj) -> ObjectRef:
    return ObjectRef("", "PersistentVolume", "", f"stand-in-{claim['metadata']['uid']}")
