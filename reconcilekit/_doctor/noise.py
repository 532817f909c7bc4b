"""What changes all the time in a healthy cluster, and what changes without meaning anything."""

import re
from collections.abc import Callable
from typing import Any, Literal

import orjson

from reconcilekit._diff.compare import Edit
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import ABSENT, Path
from reconcilekit._objects.plain import canonical

Idleness = Literal["nothing", "order", "time", "annotation"]

# These kinds change all the time by design.
RESTLESS_KINDS = frozenset(
    {
        ("", "Endpoints"),
        ("", "Event"),
        ("coordination.k8s.io", "Lease"),
        ("coordination.k8s.io", "LeaseCandidate"),
        ("discovery.k8s.io", "EndpointSlice"),
        ("events.k8s.io", "Event"),
    }
)
# The status of these kinds reports on the world outside, and may well go back and forth.
MEASURED_KINDS = frozenset(
    {
        ("", "Node"),
        ("", "Pod"),
        ("autoscaling", "HorizontalPodAutoscaler"),
        # The API server counts one way in these, and a controller the other.
        ("", "ResourceQuota"),
        ("policy", "PodDisruptionBudget"),
        ("quota.openshift.io", "ClusterResourceQuota"),
    }
)
ANNOTATIONS: Path = ("metadata", "annotations")

_PULSE = re.compile(r"heart-?beat|keep-?alive|leader|(?<!re)(?<!p)lease|renew-?time|last-?(probe|seen)", re.I)
_DATE = re.compile(
    r"\d{4}-\d\d-\d\d[T _]\d\d[:.-]?\d\d[:.-]?\d\d(?:[.,]\d+)?(?: m=[+-][\d.]+)?"
    r"|\b\d\d:\d\d:\d\d(?:\.\d+)?"
    # Seconds since 1970, from 2017 to 2033, and their thousandths down to nanoseconds.
    r"|(?<![\w.])1[5-9]\d{8}(?:\d{3}){0,3}(?:\.\d+)?(?![\w.])"
)
_LONGEST_TEXT = 2**16


def is_heartbeat(edit: Edit, ref: ObjectRef) -> bool:
    """A heartbeat or a leader's lock: a time that moves in a field, or an object, that is named for that."""
    name = str(edit.path[-1])
    if edit.path[:2] == ANNOTATIONS and name.endswith("/leader"):
        return True
    is_named = _PULSE.search(name) or (ref.kind == "ConfigMap" and _PULSE.search(ref.name))
    return bool(is_named or "renewTime" in str(edit.after)[:1000]) and _only_time_moved(edit)


def is_rollout_bookkeeping(edit: Edit, ref: ObjectRef, owner_kind: str, spec_changed: bool) -> bool:
    """What the Deployment controller writes in answer to a change. The change itself is judged."""
    is_its_note = _is_rollout_note(edit)
    if ref[:2] == ("apps", "ReplicaSet") and owner_kind == "Deployment":
        return is_its_note or edit.path == ("spec", "replicas")
    # Each `kubectl replace` drops the revision, and the controller writes the next.
    return is_its_note and spec_changed


def idleness(edits: list[Edit], before: Any, after: Any) -> Idleness | None:
    """In what way a write was no real change. None if it was one."""
    if not edits:
        return "nothing"
    if all(map(_only_time_moved, edits)):
        return "time"
    if all(edit.reorder or _only_time_moved(edit) or _same(_unordered, edit) for edit in edits):
        return "order"
    # Reordering a list without keys reads as changes to its items.
    in_lists = all(any(isinstance(segment, int) for segment in edit.path) for edit in edits)
    if in_lists and _unordered(before) == _unordered(after):
        return "order"
    are_notes = all(edit.path[:2] == ANNOTATIONS and not _is_rollout_note(edit) for edit in edits)
    return "annotation" if are_notes else None


def timeless(text: str) -> str:
    return _DATE.sub("", text)


def _is_rollout_note(edit: Edit) -> bool:
    return edit.path[:2] == ANNOTATIONS and str(edit.path[-1]).startswith("deployment.kubernetes.io/")


def _only_time_moved(edit: Edit) -> bool:
    is_short_scalar = isinstance(edit.after, str | int | float) and len(str(edit.after)) <= _LONGEST_TEXT
    is_tag = edit.path[-1] == "image"  # a build's time there names other code
    return is_short_scalar and not is_tag and _same(lambda value: timeless(str(value)), edit)


def _same(form: Callable[[Any], Any], edit: Edit) -> bool:
    return (
        type(edit.before) is type(edit.after)
        and ABSENT not in edit[1:3]
        and form(edit.before) == form(edit.after)
    )


def _unordered(value: Any) -> Any:
    """Also within text that holds JSON, lines or a list with commas."""
    if isinstance(value, dict):
        return {key: _unordered(item) for key, item in value.items()}
    if isinstance(value, list):
        return sorted(canonical(_unordered(item)).decode() for item in value)
    if not isinstance(value, str) or len(value) > _LONGEST_TEXT:
        return value
    if value.startswith(("{", "[")):
        try:
            return _unordered(orjson.loads(value))
        except (orjson.JSONDecodeError, orjson.JSONEncodeError, RecursionError):
            pass
    return sorted(part.strip() for part in re.split("[\n,]", value))
