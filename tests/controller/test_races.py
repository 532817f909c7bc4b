"""Owners that change while their function runs."""

import reconcilekit as rk
from tests.support import config_map, eventually, manifest

CHILD = manifest("v1", "ServiceAccount", "child")


def test_a_prune_that_was_put_off_for_a_busy_owner_is_done_once_it_is_quiet(reconciler, other, namespace):
    owner, edits = other.create(config_map("owner", wants="both")), ["1", "2"]
    dropped = manifest("v1", "ServiceAccount", "dropped")

    def children(seen):
        if seen["data"]["wants"] == "both":
            return [CHILD, dropped]
        if edits:
            other.patch(owner, {"data": {"edit": edits.pop()}})
        return [CHILD]

    with rk.Controller(reconciler, "v1", "ConfigMap", children, namespace=namespace, status=False):
        eventually(lambda: other.get(dropped))
        other.patch(owner, {"data": {"wants": "one"}})
        eventually(lambda: other.get(dropped) is None, 20)
