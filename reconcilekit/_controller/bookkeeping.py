"""Recognising the ConfigMaps that we keep for an owner: its set's record, and its stored plan."""

import re

from reconcilekit._controller.finalizer import finalizers_on
from reconcilekit._objects.paths import Obj
from reconcilekit._sets import marks

_PLAN_NAME = re.compile(r"(.*-)?plan-[0-9a-f]{10}")


def is_bookkeeping(obj: Obj) -> bool:
    """Such a ConfigMap is no owner, whichever manager wrote it: it would get a record of its own, without end.

    An earlier release may have put its finalizer on one. Once deleted, that one counts, so that it is let go.
    """
    if (obj["apiVersion"], obj["kind"]) != ("v1", "ConfigMap"):
        return False
    metadata = obj["metadata"]
    if "deletionTimestamp" in metadata and finalizers_on(obj):
        return False
    is_record = marks.label(obj, marks.RECORD_LABEL) and marks.label(obj, marks.MANAGER_LABEL)
    is_plan = _PLAN_NAME.fullmatch(metadata["name"]) and set(obj.get("data") or ()) == {"summary", "plan"}
    return bool(is_record or is_plan)
