"""The note in a set's record which says that its owner has begun an update, so that a restart knows it too."""

from reconcilekit._objects.paths import Obj
from reconcilekit._rollout.fleet import Phase, Standing
from reconcilekit._sets.notes import notes_in

NOTE = "rollout"


def note_for(standing: Standing, uid: str) -> str:
    word = "slot" if standing.has_slot else "first" if standing.was_ready else "begun"
    return f"{word} {uid}"


def ready_note(uid: str) -> str:
    """For a held owner that was ready until it was given a workload of the new release."""
    return f"ready {uid}"


def standing_in(record: Obj | None, uid: str) -> Standing | None:
    """None unless this owner has begun. A note on an earlier owner of the same name says nothing."""
    word, _, noted_uid = notes_in(record).get(NOTE, "").partition(" ")
    if noted_uid != uid or word == "ready":
        return None
    return Standing(Phase.UPDATING, has_slot=word == "slot", was_ready=word in ("slot", "first"))
