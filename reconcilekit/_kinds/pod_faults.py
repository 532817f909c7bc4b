"""What keeps a pod from coming up, in words that stay the same for as long as the fault does."""

from reconcilekit._objects.identity import is_going
from reconcilekit._objects.paths import Obj, dig, maps_in

_STARTING = (None, "ContainerCreating", "PodInitializing")


def is_down(pod: Obj, workload: Obj) -> bool:
    """Only for a Job is a failed pod an attempt that counts. Other workloads leave their evicted pods lying."""
    ended = ("Succeeded",) if workload["kind"] == "Job" else ("Succeeded", "Failed")
    return not (
        is_going(pod)
        or dig(pod, "status", "phase") in ended
        or _condition(pod, "Ready").get("status") == "True"
    )


def fault_of(pod: Obj) -> str:
    """A container's own last words are left out, because they may hold anything."""
    name, scheduled = f"pod {pod['metadata']['name']}", _condition(pod, "PodScheduled")
    if scheduled.get("reason") == "Unschedulable":
        return _words(f"{name} has no node", scheduled)
    statuses = (dig(pod, "status", part) for part in ("initContainerStatuses", "containerStatuses"))
    for container in (each for part in statuses for each in maps_in(part)):
        subject, waiting = f"{name}, container {container['name']}", dig(container, "state", "waiting") or {}
        if waiting.get("reason") == "CrashLoopBackOff":  # its message counts the seconds
            return f"{subject}: CrashLoopBackOff{_exit(dig(container, 'lastState', 'terminated'))}"
        if waiting.get("reason") not in _STARTING:
            return _words(subject, waiting)
        if dig(pod, "status", "phase") == "Failed" and dig(container, "state", "terminated", "exitCode"):
            return f"{subject}: failed{_exit(container['state']['terminated'])}"
    return ""


def lacks_pods(workload: Obj) -> bool:
    """Whether a StatefulSet, a DaemonSet or a Job should have created a pod by now, and has not."""
    kind, spec, status = workload["kind"], workload["spec"], workload.get("status") or {}
    if kind == "StatefulSet":
        made = status.get("replicas", 0)
        is_next_due = spec.get("podManagementPolicy") == "Parallel" or status.get("readyReplicas", 0) >= made
        return bool(is_next_due and made < spec.get("replicas", 1))
    if kind == "DaemonSet":
        return bool(status.get("currentNumberScheduled", 0) < status.get("desiredNumberScheduled", 0))
    return kind == "Job" and not (status.get("active") or spec.get("suspend"))


def refusal_in_status(workload: Obj) -> str:
    failure = _condition(workload, "ReplicaFailure")
    return _words("a pod is refused", failure) if failure.get("reason") == "FailedCreate" else ""


def query_for_refusals(uid: str) -> dict[str, str]:
    """It picks the Events of a workload whose pods the server would not create."""
    return {"fieldSelector": f"involvedObject.uid={uid},reason=FailedCreate"}


def refusal_in_events(events: list[Obj]) -> str:
    latest = max(events, key=lambda each: each.get("lastTimestamp") or "", default=None)
    return _words("a pod is refused", latest) if latest else ""


def _condition(obj: Obj, name: str) -> Obj:
    return next((each for each in maps_in(dig(obj, "status", "conditions")) if each.get("type") == name), {})


def _words(subject: str, source: Obj) -> str:
    parts = (str(source[name]) for name in ("reason", "message") if source.get(name))
    return ": ".join([subject, *parts])


def _exit(ended: Obj | None) -> str:
    return f" after exit code {ended.get('exitCode')} ({ended.get('reason') or 'Error'})" if ended else ""
