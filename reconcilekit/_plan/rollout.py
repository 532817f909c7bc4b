"""Whether a change replaces running pods, by the rules of each built-in workload's controller."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from reconcilekit._diff.compare import find_edits
from reconcilekit._kinds.normalise import pods_of_stateful_set
from reconcilekit._kinds.rolling import is_on_delete, is_rolled
from reconcilekit._kinds.stored import as_stored
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._plan.action import Action

_DEPLOYMENT, _STATEFUL_SET, _DAEMON_SET = (
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
    ("apps", "DaemonSet"),
)
ROLLING = frozenset({_DEPLOYMENT, _STATEFUL_SET, _DAEMON_SET})
_WITH_PODS = ROLLING | {("apps", "ReplicaSet"), ("", "ReplicationController"), ("batch", "Job"), ("", "Pod")}


def with_fate_of_pods(action: Action, before: Obj, after: Obj) -> Action:
    """An update or a recreate, saying whether it replaces running pods or leaves them outdated."""
    ref = action.ref
    rolls = (_recreate_rolls if action.verb == "recreate" else _update_rolls)(ref, before, after)
    outdates = (
        not rolls
        and ref[:2] in ROLLING
        and is_on_delete(after)
        and min(_replicas(before), _replicas(after)) > 0
        and _templates_differ(ref, dig(before, "spec", "template"), dig(after, "spec", "template"))
    )
    return replace(action, rolls_pods=rolls, outdates_pods=outdates)


def _update_rolls(ref: ObjectRef, before: Obj, after: Obj) -> bool:
    """The status of `before`, if it has one, tells of an earlier change that was held back."""
    if ref[:2] not in ROLLING:
        return False
    replicas = min(_replicas(before), _replicas(after))
    start, new_start = (_number(each, "spec", "ordinals", "start") for each in (before, after))
    if replicas and start != new_start:
        return True
    replaceable = _replaceable(after, replicas)
    if not replaceable:
        return False
    if _templates_differ(ref, dig(before, "spec", "template"), dig(after, "spec", "template")):
        return True
    if replaceable <= _replaceable(before, replicas):
        return False
    if ref[:2] == _DAEMON_SET:
        running = _number(before, "status", "currentNumberScheduled")
        return _number(before, "status", "updatedNumberScheduled") < running
    running = _number(before, "status", "replicas")
    outdated = running - _number(before, "status", "updatedReplicas")
    return outdated > _partition(after)  # a partition keeps the lowest ordinals, which are updated last


def _recreate_rolls(ref: ObjectRef, before: Obj, after: Obj) -> bool:
    if ref[:2] == _STATEFUL_SET and pods_of_stateful_set(before, after) == "Orphan":
        return _update_rolls(ref, before, after)
    return ref[:2] in _WITH_PODS and min(_replicas(before), _replicas(after)) > 0


def _replaceable(obj: Obj, replicas: int) -> int:
    """How many of its pods its controller may replace, or we."""
    if dig(obj, "spec", "paused") or (is_on_delete(obj) and not is_rolled(obj)):
        return 0
    return max(replicas - _partition(obj), 0)


def _replicas(obj: Obj) -> int:
    return _number(obj, "spec", "replicas", default=1)


def _partition(obj: Obj) -> int:
    return _number(obj, "spec", "updateStrategy", "rollingUpdate", "partition")


def _number(obj: Obj, *names: str, default: int = 0) -> int:
    value = dig(obj, *names)
    return value if isinstance(value, int) else default


def _templates_differ(ref: ObjectRef, before: Any, after: Any) -> bool:
    if before == after:
        return False
    for (place, old), (same_place, new) in zip(_settings(before), _settings(after), strict=False):
        if place == same_place and old and new and old != new:
            return True  # the usual change, and no default can explain it
    before, after = (as_stored(ref.kind, template, ("spec", "template")) for template in (before, after))
    # The Deployment controller compares quantities by amount. The other two compare a template's bytes.
    return bool(find_edits(before, after)) if ref[:2] == _DEPLOYMENT else bool(before != after)


def _settings(template: Any) -> Iterator[tuple[Any, Any]]:
    """Each container's image and variables, by its name and theirs."""
    for container in maps_in(dig(template, "spec", "containers")):
        yield (container.get("name"), None), container.get("image")
        for variable in maps_in(container.get("env")):
            yield (container.get("name"), variable.get("name")), variable.get("value")
