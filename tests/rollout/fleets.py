"""A namespace of owners, and what a release has done to them, as someone else sees it."""

from tests.rollout.releases import GOOD, container_of
from tests.shops import conditions, install_kind
from tests.support import deployment, eventually, manifest


class Fleet:
    def __init__(self, other, size, workload="Deployment", labels=None):
        self.other, self.kind, self._workload = other, install_kind(other), workload
        self.names = {f"shop{number}" for number in range(size)}
        for name in sorted(self.names):
            owner = self.owner(name) | {"spec": {"colour": "blue"}}
            owner["metadata"]["labels"] = (labels or {}).get(name, {})
            other.create(owner)

    def owner(self, name):
        return manifest(*self.kind, name)

    def workloads(self):
        return {each["metadata"]["name"]: each for each in self.other.list("apps/v1", self._workload)}

    def touched(self):
        """The owners with a workload that has left the first release."""
        return {
            name.removesuffix("-front")
            for name, each in self.workloads().items()
            if (
                container_of(each)["env"][0]["value"]
                if name.endswith("-front")
                else container_of(each)["image"]
            )
            != GOOD
        }

    def having(self, wanted, status):
        """The message of that condition, by the name of each owner that has it."""
        found = {
            each["metadata"]["name"]: conditions(each).get(wanted, {}) for each in self.other.list(*self.kind)
        }
        return {name: each["message"] for name, each in found.items() if each.get("status") == status}

    def held(self):
        return {name: why for name, why in self.having("UpToDate", "False").items() if "is held" in why}

    def notes(self):
        records = (each["metadata"].get("annotations", {}) for each in self.other.list("v1", "ConfigMap"))
        return sorted(note.split()[0] for each in records if (note := each.get("reconcilekit/note-rollout")))

    def await_halt(self, count):
        """The owners that were touched, once there are that many and all the others say that they are held."""

        def has_halted():
            touched = self.touched()
            assert len(touched) <= count, touched
            return len(touched) == count and self.held().keys() == self.names - touched

        eventually(has_halted)
        return self.touched()


def set_ready(fleet, *names, ready=True):
    for name in names:
        live = fleet.other.get(deployment(name))
        count = live["spec"]["replicas"]
        status = {
            "observedGeneration": live["metadata"]["generation"],
            "replicas": count,
            "updatedReplicas": count,
        }
        status |= dict.fromkeys(["readyReplicas", "availableReplicas"], count * ready)
        fleet.other.patch(live, {"status": status}, subresource="status")


def annotate(fleet, name, key, value):
    fleet.other.patch(fleet.owner(name), {"metadata": {"annotations": {f"reconcilekit/{key}": value}}})


def name_of(owner):
    return owner["metadata"]["name"]
