"""How long an object's name may be, given what Kubernetes makes of it."""

from typing import Any

from reconcilekit._objects.paths import Obj, dig

LONGEST_LABEL = 63


def label(_: Obj) -> int:
    """Many kinds take longer names, but a name often ends up as a label's value or a host name."""
    return LONGEST_LABEL


def stateful_set(_: Obj) -> int:
    """Its pods have a label that holds its name, a dash and a hash of ten characters."""
    return LONGEST_LABEL - 11


def job(obj: Obj) -> int:
    return LONGEST_LABEL - _room_for_index(obj.get("spec"))


def cron_job(obj: Obj) -> int:
    """The server takes 52 characters. Each Job's name adds a dash and eight digits, which count minutes."""
    return min(52, LONGEST_LABEL - 9 - _room_for_index(dig(obj, "spec", "jobTemplate", "spec")))


def _room_for_index(job_spec: Any) -> int:
    """The host name of an indexed Job's pod is the Job's name, a dash and the index."""
    completions = dig(job_spec, "completions")
    if dig(job_spec, "completionMode") != "Indexed" or completions == 0:
        return 0
    return len(f"-{completions - 1 if isinstance(completions, int) else 0}")
