"""Named texts in a set's record, for state that must outlast a process. `Records.note` writes them."""

from reconcilekit._objects.paths import Obj, dig

NOTE_PREFIX = "reconcilekit/note-"


def notes_in(record: Obj | None) -> dict[str, str]:
    """By name. The record's outline in the cache has them too."""
    annotations = dig(record, "metadata", "annotations") or {}
    return {
        key.removeprefix(NOTE_PREFIX): text
        for key, text in annotations.items()
        if key.startswith(NOTE_PREFIX)
    }
