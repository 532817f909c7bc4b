"""The files in tests/cases. Their expected results are model-labelled; tests/cases/README.md has the format."""

from pathlib import Path

import jsonpointer
import pytest
import yaml

import reconcilekit as rk
from tests.support import eventually

CASES = sorted((Path(__file__).parents[1] / "cases").glob("*.yaml"))
ABSENT = object()


@pytest.mark.parametrize("cache", [False, True], ids=["direct", "cached"])
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(path, cache, new_reconciler, other, audit):
    case = yaml.safe_load(path.read_text())
    then = case.get("then", {})
    first, second = case["desired"], then.get("desired", case["desired"])
    for obj in case.get("setup", ()):
        other.apply(obj)
    other.path(first[0])  # waits for a new CRD
    for obj in case.get("existing", ()):
        other.create(obj, manager=case.get("existing_manager", "someone"))
    reconciler = new_reconciler(cache=cache)
    try:
        reconciler.reconcile(first, name="case", adopt="existing" in case)
        if foreign := then.get("foreign"):
            other.patch(first[0], foreign["patch"], subresource=foreign.get("subresource"))
            if cache and case["expect"] == "changed" and "desired" not in then:
                eventually(lambda: reconciler.plan(first, name="case"))
        before = other.get(first[0])
        audit.reset()

        if case["expect"] == "refused":
            with pytest.raises(rk.ReconcileKitError, match=case["mentions"]):
                reconciler.reconcile(second, name="case")
            assert other.get(first[0]) == before
            audit.reset()
            with pytest.raises(rk.ReconcileKitError, match=case["mentions"]):
                reconciler.reconcile(second, name="case")
            assert audit.writes == []
        else:
            result = reconciler.reconcile(second, name="case")
            assert result.changed == bool(audit.writes) == (case["expect"] == "changed")
            audit.reset()
            assert str(reconciler.plan(second, name="case")) == ""
            assert str(new_reconciler(cache=cache).plan(second, name="case")) == ""
            assert audit.writes == []

        after = other.get(first[0])
        assert after["metadata"]["uid"] == before["metadata"]["uid"]
        assert after["metadata"].get("generation", 0) <= before["metadata"].get("generation", 0) + 1
        for check in case.get("live", ()):
            assert jsonpointer.resolve_pointer(after, check["pointer"], ABSENT) == check.get("equals", ABSENT)
    finally:
        if other.get(first[0]):
            other.delete(first[0])  # some are cluster-scoped
