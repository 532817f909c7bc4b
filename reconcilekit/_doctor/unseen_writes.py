"""Writes that change nothing. No watch shows them, but the API server counts them in its metrics."""

import re
from collections import Counter
from typing import NamedTuple

from reconcilekit._api.client import Api
from reconcilekit._api.resource import Resource
from reconcilekit._api.wire import lines as split_lines
from reconcilekit._objects.errors import ReconcileKitError
from reconcilekit._objects.text import inert

_LABEL = re.compile(r'(\w+)="([^"]*)"')
_LEAST_WRITES, _LEAST_RATE, _MOST_NOTES = 20, 1.0, 10


class Counts(NamedTuple):
    process: bytes  # when the server started: a load balancer may give us another one next time
    writes: Counter[tuple[str, str]]


def read_counts(api: Api) -> Counts | None:
    """Successful updates, patches and applies, by group and plural. None if the metrics are closed to us."""
    process, writes = b"", Counter[tuple[str, str]]()
    try:
        with api.stream("/metrics", {}, api.timeout) as stream:
            if stream.open().status != 200:
                return None
            for line in split_lines(stream.chunks()):
                if line.startswith(b"process_start_time_seconds "):
                    process = line
                elif line.startswith(b"apiserver_request_total{"):
                    labels = dict(_LABEL.findall(line.decode()))
                    is_write = labels.get("verb") in ("PUT", "PATCH", "APPLY") and not labels.get("dry_run")
                    if is_write and labels.get("code") == "200":
                        key = labels.get("group", ""), labels.get("resource", "")
                        writes[key] += int(float(line.rpartition(b" ")[2]))
    except (ReconcileKitError, ValueError):
        return None
    return Counts(process, writes)


def notes(
    before: Counts | None, after: Counts | None, changes: dict[Resource, int], seconds: float
) -> list[str]:
    """`changes` are the events that each kind had, in all namespaces."""
    if before is None or after is None or before.process != after.process:
        why = "/metrics could not be read" if None in (before, after) else "another API server answered"
        return [f"Writes that change nothing were not counted: {why}"]
    made = after.writes - before.writes
    unseen = {resource: made[resource.group, resource.plural] - seen for resource, seen in changes.items()}
    return [
        inert(f"{count} writes to {resource.kind} objects changed nothing. The audit log names their sender")
        for resource, count in sorted(unseen.items(), key=lambda pair: -pair[1])[:_MOST_NOTES]
        if count >= max(_LEAST_WRITES, _LEAST_RATE * seconds, changes[resource])
    ]
