"""What pacing a release costs for each owner, in a small fleet and a large one.

The operator runs in a process of its own, from its start until every owner is through. No controller runs: a thread
reports each Deployment as available as soon as it has changed.
"""

import contextlib
import threading

import reconcilekit as rk
from benchmarks.test_fleet import Fleet
from reconcilekit.testing import ControlPlane
from tests.shops import conditions
from tests.support import Other, eventually

SMALL, LARGE = 100, 1000


@contextlib.contextmanager
def deployments_become_available(plane, other):
    """Yields the image that each has been given, by its name."""
    images = {}

    def follow():
        for _, live in watch:
            if live["status"].get("observedGeneration") != (generation := live["metadata"]["generation"]):
                counts = dict.fromkeys(
                    ["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"], 1
                )
                other.patch(
                    live, {"status": counts | {"observedGeneration": generation}}, subresource="status"
                )
                images[live["metadata"]["name"]] = live["spec"]["template"]["spec"]["containers"][0]["image"]

    with rk.Watch(plane.credentials, "apps/v1", "Deployment", namespace=other.namespace) as watch:
        thread = threading.Thread(target=follow)
        thread.start()
        yield images
    thread.join()


def cost_of_a_release(plane, other, folder, count):
    fleet = Fleet(plane, other, folder, count)

    def await_version(version):
        def is_through(owner):
            found = conditions(owner)
            return found.get("Ready", {}).get("status") == "True" and "UpToDate" not in found

        wanted = dict.fromkeys(fleet.names, f"example.invalid/app:{version}")
        eventually(lambda: images == wanted, 60 + count / 5)
        eventually(lambda: all(map(is_through, other.list(*fleet.kind))))

    with deployments_become_available(plane, other) as images:
        with fleet.operator("reconcilekit", "application"):
            fleet.create()
            await_version(1)
        fleet.audit.reset()
        with fleet.operator("reconcilekit", "next_release") as used:
            await_version(2)
            seconds = used()["cpu"]
    requests = [each for each in fleet.audit.requests if each.verb != "watch"]  # the clock renews those
    return seconds / count, len(requests) / count


def test_a_paced_release_costs_no_more_for_each_owner_in_a_large_fleet(compare, size, tmp_path):
    with ControlPlane() as plane, contextlib.closing(Other(plane)) as other:
        small, large = (cost_of_a_release(plane, other, tmp_path, size(count)) for count in (SMALL, LARGE))
    work, beside = f"Pace a release, for each of {LARGE:,} owners", f"ours, for each of {SMALL}"
    compare(work, beside, large[0], small[0], at_most=1.2)
    compare(f"{work}, in requests", beside, large[1], small[1], at_most=1.2, unit="requests")
