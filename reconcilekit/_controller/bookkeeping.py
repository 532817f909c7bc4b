"""Recognising what we store for a set: its record, its plan, its conditions' types, and what a recreate must keep."""

import re

from reconcilekit._controller.finalizer import finalizers_on
from reconcilekit._objects.identity import is_going
from reconcilekit._objects.paths import Obj
from reconcilekit._sets import marks

# These have no label, so each is known by its kind, its name and its keys.
_UNLABELLED = (
    ("ConfigMap", re.compile(r"(.*-)?plan-[0-9a-f]{10}"), {"summary", "plan"}),
    ("ConfigMap", re.compile(r"(.*-)?conditions-[0-9a-f]{10}"), {"types"}),
    ("Secret", re.compile(r"reconcilekit-recreate-[0-9a-f]{20}"), {"remnant"}),
)


def is_bookkeeping(obj: Obj) -> bool:
    """Such an object is no owner, whichever manager wrote it: it would get a record of its own, without end.

    An earlier release may have put its finalizer on one. Once deleted, that one counts, so that it is let go.
    """
    if obj["apiVersion"] != "v1":
        return False
    if is_going(obj) and finalizers_on(obj):
        return False
    is_record = marks.label(obj, marks.RECORD_LABEL) and marks.label(obj, marks.MANAGER_LABEL)
    return bool(is_record and obj["kind"] == "ConfigMap") or any(
        obj["kind"] == kind and name.fullmatch(obj["metadata"]["name"]) and set(obj.get("data") or ()) == keys
        for kind, name, keys in _UNLABELLED
    )
