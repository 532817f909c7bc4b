"""Creating an object with its fields in our apply entry, and never over one that exists."""

from reconcilekit._api.client import Api, guarded
from reconcilekit._api.errors import is_conflict, is_not_permitted, is_schema_error, may_be_about_the_body
from reconcilekit._api.wire import Resource
from reconcilekit._diff.managed_fields import has_manager, ownership_patch, transferred
from reconcilekit._objects.errors import ApiError
from reconcilekit._objects.identity import ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._ownership.takeover import repair_manager
from reconcilekit._ownership.verdict import content_hash

# An apply that carries a version which no object has creates an absent object, and fails on a present one.
_ONLY_IF_ABSENT = "1"
_ATTEMPTS = 5


def create(api: Api, resource: Resource, body: Obj, manager: str, *, dry_run: bool = False) -> Obj:
    """It fails with 409 if the name is taken."""
    try:
        return api.apply(resource, guarded(body, resourceVersion=_ONLY_IF_ABSENT), manager, dry_run=dry_run)
    except ApiError as error:
        # Some servers refuse a version on a new object, each in its own way. A POST has none, and cannot
        # overwrite, so we try that. It must not make an object that we could never apply to.
        if not may_be_about_the_body(error) or is_not_permitted(error) or is_schema_error(error):
            raise
        if is_conflict(error) and api.get(resource, ref_of(body)) is not None:
            raise
    # Under the name of a repair, so that the next pass finishes what a crash leaves half done.
    live = api.create(resource, body, repair_manager(manager), dry_run=dry_run)
    if dry_run:
        return live
    content, attempts_left = content_hash(live), _ATTEMPTS
    while True:
        try:
            return apply_over(api, resource, live, body, manager)
        except ApiError as error:
            attempts_left -= 1
            # A new object's controller writes its status at once. Any other change needs a new plan.
            again = api.get(resource, ref_of(live)) if is_conflict(error) and attempts_left else None
            if (
                again is None
                or again["metadata"]["uid"] != live["metadata"]["uid"]
                or content_hash(again) != content
            ):
                raise
            live = again


def apply_over(api: Api, resource: Resource, live: Obj, body: Obj, manager: str) -> Obj:
    """An apply that fails with 409 if `live` is out of date. First it takes the fields that our POST wrote."""
    alias = repair_manager(manager)
    if has_manager(live, alias):
        moved = transferred(live, manager, body["apiVersion"], alias=alias, is_predecessor=None, spared=())
        live = api.replace_fields(resource, live, ownership_patch(moved), alias)
    return api.apply(resource, guarded(body, resourceVersion=live["metadata"]["resourceVersion"]), manager)
