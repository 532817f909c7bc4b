"""Whether an object that is not in a set may be taken into it."""

from reconcilekit._objects.errors import OwnershipError
from reconcilekit._objects.identity import controller_of
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.text import inert
from reconcilekit._planning import marks
from reconcilekit._planning.intent import Intent


def check_adoptable(intent: Intent, live: Obj, adopt: bool) -> None:
    ours, controller = intent.set, controller_of(live)
    if controller:
        named = (controller.get("kind"), controller.get("name"))
        is_namesake = ours.parent is not None and named == (ours.parent.ref.kind, ours.parent.ref.name)
        if not is_namesake and controller.get("uid") != (controller_of(intent.body) or {}).get("uid"):
            raise OwnershipError(inert(f"{intent.ref} exists and is controlled by {named[0]} {named[1]}"))

    set_id, manager = marks.label(live, marks.SET_LABEL), marks.label(live, marks.MANAGER_LABEL)
    is_in_a_set = set_id is not None and set_id != ours.id and marks.is_sealed(live, set_id)
    is_our_managers = manager == ours.labels[marks.MANAGER_LABEL]
    # Such a child has no owner reference to say whose it is, and two owners would take it from each other.
    if is_in_a_set and is_our_managers and ours.parent and not intent.is_collected:
        raise OwnershipError(
            f"{intent.ref} belongs to another set than {ours}. Give each owner a child of its own name"
        )
    if adopt:
        return
    if is_in_a_set:
        whose = "" if is_our_managers else f", of the field manager {(manager or '').rpartition('-')[0]}"
        state = f"belongs to another set than {ours}{inert(whose)}"
    elif controller and ours.parent and controller.get("uid") != ours.parent.uid:
        state = f"belongs to an earlier owner of the same name as {ours}"
    else:
        state = f"is not part of {ours}"
    raise OwnershipError(f"{intent.ref} exists and {state}. To take it over, pass adopt=True (--adopt)")
