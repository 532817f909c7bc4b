"""Changing an object by one guarded JSON patch, where an apply cannot.

An apply leaves other managers' fields and the server's defaults in place, and the result may be invalid:
two ports of one name, `rollingUpdate` beside `Recreate`. Dry runs find the least that must go. The patch
then carries the whole change, so that a workload rolls once.
"""

from collections.abc import Sequence

from reconcilekit._clients.api import Api
from reconcilekit._clients.resource import Resource
from reconcilekit._objects.errors import ApiError
from reconcilekit._objects.paths import Obj, Path
from reconcilekit._planning.equality import identical
from reconcilekit._planning.exclusive import is_spared
from reconcilekit._planning.intent import Intent
from reconcilekit._planning.leftovers import fewest, leftovers, suspects, with_fresh_defaults, without
from reconcilekit._planning.merge import Merge
from reconcilekit._planning.ownership import Owners
from reconcilekit._planning.shared_fields import carry
from reconcilekit._planning.takeover import repair_manager
from reconcilekit._reconciling.refusals import is_immutable, is_invalid


class Repair:
    def __init__(
        self, api: Api, resource: Resource, intent: Intent, live: Obj, evictions: Sequence[Path]
    ) -> None:
        self._api, self._resource, self._live, self._manager = api, resource, live, intent.set.manager
        self._spared = (*intent.desired.left_to_others, *intent.traits.handed_over, ("spec", "replicas"))
        self._owners = Owners.of(live, self._manager)
        self._body = intent.for_update(live, self._owners)
        merged = Merge(built_in=intent.traits.built_in, literal=True)(live, self._body, self._owners)
        if not intent.traits.built_in:  # an ignored field in a once atomic value has no owner to protect it
            for path in intent.desired.left_to_others:
                merged = carry(merged, live, self._owners, path, atomic=True)
        self._target = with_fresh_defaults(intent, without(merged, evictions), live, self._owners)

    def find_obstacles(self, error: ApiError, *, after_apply: bool) -> list[Path] | None:
        """What must go to make the object valid. None if the fault is in the desired object itself."""
        if not is_invalid(error) or is_immutable(error):
            return None
        if any(cause.message.startswith(("Too long", "Too many")) for cause in error.causes):
            return None  # making room is no reason to take what others put there
        if after_apply and self._suffices([]):
            return []
        found = leftovers(self._target, self._body, self._owners)
        candidates = [path for path in found if not is_spared(path, self._target, self._spared)]
        for selection in suspects(candidates, error.causes):
            if self._suffices(selection):
                return fewest(selection, self._suffices)
        return None

    def send(self, obstacles: Sequence[Path] = (), *, dry_run: bool) -> Obj:
        target, live = without(self._target, obstacles), self._live
        fields = {
            "/" + name.replace("~", "~0").replace("/", "~1"): target.get(name)
            for name in sorted((target.keys() | live.keys()) - {"metadata", "status"})
            if not identical(target.get(name), live.get(name))
        }
        for name in ("labels", "annotations", "ownerReferences", "finalizers"):
            if target["metadata"].get(name) != live["metadata"].get(name):
                fields[f"/metadata/{name}"] = target["metadata"].get(name)
        if entries := live["metadata"].get("managedFields"):  # with whatever ownership is to move
            fields["/metadata/managedFields"] = entries
        return self._api.replace_fields(
            self._resource, live, fields, repair_manager(self._manager), dry_run=dry_run
        )

    def _suffices(self, obstacles: list[Path]) -> bool:
        try:
            self.send(obstacles, dry_run=True)
        except ApiError as error:
            if not is_invalid(error):
                raise
            return False
        return True
