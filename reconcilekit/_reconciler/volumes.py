"""The claims that a StatefulSet's templates have made: finding those that are too small, and growing one."""

from typing import NamedTuple

from reconcilekit._api.client import Api
from reconcilekit._api.errors import (
    is_failed_test,
    is_forbidden,
    is_invalid,
    is_not_expandable,
    is_not_found,
    reworded,
)
from reconcilekit._api.wire import JSON_PATCH, Resource, json_pointer
from reconcilekit._diff.compare import nano_units
from reconcilekit._objects.errors import ApiError, RefusedError, StalePlanError
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._objects.plain import clone
from reconcilekit._ownership.intent import Intent
from reconcilekit._plan.action import Action
from reconcilekit._reconciler.intents import DesiredSet
from reconcilekit._reconciler.memory import Proof
from reconcilekit._sets.lifetimes import STATEFUL_SET
from reconcilekit._watch.cache import Cache
from reconcilekit._watch.claims import CLAIMS, Claim, ClaimsOf

SIZE = ("spec", "resources", "requests", "storage")


class Shortfall(NamedTuple):
    """A claim that has less than the `size` of its template."""

    claim: Claim
    size: str

    @property
    def needs_request(self) -> bool:
        return is_less(self.claim.requested, self.size)

    @property
    def can_grow_now(self) -> bool:
        """The server refuses any change to the size of a claim that is not bound."""
        return self.needs_request and self.claim.capacity is not None


class Volumes(NamedTuple):
    """Of one StatefulSet."""

    short: tuple[Shortfall, ...] = ()
    in_use: range = range(0)  # the ordinals that have pods
    error: ApiError | None = None  # if we may not list claims
    versions: Proof | None = None  # if a watch will tell of any change


def is_less(size: object, than: object) -> bool:
    small, large = nano_units(size), nano_units(than)
    return small is not None and large is not None and small < large


def sizes_of(obj: Obj | None) -> dict[str, str]:
    """By the name of each claim template that states one. Other kinds have none."""
    if not obj or ref_of(obj)[:2] != STATEFUL_SET:
        return {}
    templates = maps_in(dig(obj, "spec", "volumeClaimTemplates"))
    return {str(dig(each, "metadata", "name")): str(size) for each in templates if (size := dig(each, *SIZE))}


def asks_for_more(old: Obj | None, new: Obj | None) -> bool:
    had = sizes_of(old)
    return any(is_less(had.get(name), size) for name, size in sizes_of(new).items())


def look_at_volumes(api: Api, cache: Cache, desired: DesiredSet, intent: Intent, live: Obj | None) -> Volumes:
    """It reads only where the watch is of no use, or a claim may have to be written."""
    ref, set_id = intent.ref, intent.set.id
    sizes = {(ref.namespace, f"{name}-{ref.name}"): size for name, size in sizes_of(intent.body).items()}

    def short_among(claims: list[Claim]) -> tuple[Shortfall, ...]:
        ours = [Shortfall(each, sizes[each.stem]) for each in claims if each.stem in sizes]
        return tuple(
            sorted(each for each in ours if _is_short(each) and each.claim.ref not in desired.intents)
        )

    versions: Proof | None = None
    short, watched = None, (CLAIMS, ref.namespace)
    if store := cache.claims.current([watched]).get(watched):
        for stem in sizes:
            store.follow(stem, set_id, ref)
        versions = {each: each.version(set_id) for each in (ClaimsOf(store, stem) for stem in sizes)}
        short = short_among([claim for stem in sizes for claim in store.claims(stem)])
    if short is None or any(each.can_grow_now for each in short) or asks_for_more(live, intent.body):
        try:
            short = short_among(list(filter(None, map(Claim.of, api.list(CLAIMS, ref.namespace)))))
        except ApiError as error:
            if not is_forbidden(error):
                raise
            if intent.policy.recreate and not asks_for_more(live, intent.body):
                return Volumes(versions={})  # other uses of "recreate" need no permission to list claims
            return Volumes(
                error=ApiError(f"{ref}: cannot grow its claims: {error}", error.status, error.reason)
            )
    scaled = intent.body
    if short and "replicas" not in scaled["spec"]:  # they are left to others
        scaled = live or api.get(desired.resources[ref], ref) or intent.for_creation()
    start, replicas = dig(scaled, "spec", "ordinals", "start") or 0, scaled["spec"].get("replicas", 1)
    is_valid = isinstance(start, int) and isinstance(replicas, int)
    return Volumes(short, range(start, start + replicas) if is_valid else range(0), versions=versions)


def _is_short(each: Shortfall) -> bool:
    """A volume may be larger than was asked for. An unbound claim that asks for enough need not grow."""
    capacity = each.claim.capacity
    return not each.claim.is_going and (
        each.needs_request if capacity is None else is_less(capacity, each.size)
    )


def as_grown(api: Api, resource: Resource, live: Obj, new: Obj) -> Obj | None:
    """`live` with the spec of `new`, as the server would store that. None if more than growth is in the way."""
    if not asks_for_more(live, new) or asks_for_more(new, live):
        return None
    spec, had = clone(new["spec"]), sizes_of(live)
    for template in spec["volumeClaimTemplates"]:
        if size := had.get(dig(template, "metadata", "name")):
            template["spec"]["resources"]["requests"]["storage"] = size
    patch = [{"op": "replace", "path": "/spec", "value": spec}]
    try:
        reply = api.request(
            "PATCH", resource.path_of(ref_of(live)), {"dryRun": "All"}, patch, content_type=JSON_PATCH
        )
    except ApiError as error:
        if error.status >= 500 or error.status == 429:
            raise
        return None
    return reply | {"spec": reply["spec"] | {"volumeClaimTemplates": new["spec"]["volumeClaimTemplates"]}}


def grow(api: Api, action: Action, manager: str, *, dry_run: bool) -> None:
    """Only from the size that was planned against, so that it never undoes what someone else has asked for."""
    ref, change, pointer = action.ref, action.changes[0], json_pointer(*SIZE)
    patch = [
        {"op": "test", "path": "/metadata/uid", "value": action.uid},
        {"op": "test", "path": pointer, "value": change.before},
        {"op": "replace", "path": pointer, "value": change.after},
    ]
    query = {"fieldManager": f"{manager}/grow"} | ({"dryRun": "All"} if dry_run else {})
    try:
        api.request("PATCH", CLAIMS.path_of(ref), query, patch, content_type=JSON_PATCH)
    except ApiError as error:
        if is_failed_test(error) or is_not_found(error):
            raise StalePlanError(f"{ref} was resized, deleted or replaced after planning") from None
        message = f"{ref}: cannot grow to {change.after}: {error}"
        if is_invalid(error) or is_not_expandable(error):
            raise RefusedError(message) from None
        raise reworded(error, message) from None


def growing(desired: DesiredSet) -> dict[ObjectRef, Intent]:
    """The StatefulSets whose claims follow their templates."""
    return {
        ref: intent
        for ref, intent in desired.intents.items()
        if intent.policy.grow and not intent.policy.create_only and sizes_of(intent.body)
    }
