"""`keep` and `paused`: the marks that people set by hand, often in a hurry, to protect something.

A near miss must protect too. So a label counts as an annotation does, the key may have a slip in it, and any
value but a plain no means yes.
"""

from functools import lru_cache

from reconcilekit._objects.paths import Obj
from reconcilekit._objects.spelling import is_misspelling

_PLAIN_NO = frozenset({"false", "no", "off", "0"})


def marks_switching_on(obj: Obj, switch: str) -> dict[str, dict[str, str]]:
    """The marks that turn a switch on, in the form that `metadata` has them. Empty if the switch is off."""
    found: dict[str, dict[str, str]] = {}
    for part in ("labels", "annotations"):
        marks = obj["metadata"].get(part)
        for key, value in marks.items() if isinstance(marks, dict) else ():
            if _names(key, switch) and str(value).strip().lower() not in _PLAIN_NO:
                found.setdefault(part, {})[key] = value
    return found


@lru_cache(maxsize=1024)
def _names(key: str, switch: str) -> bool:
    key = key.lower().replace(".io/", "/", 1)
    return key == switch or is_misspelling(key, switch)
