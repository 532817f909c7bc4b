"""A Controller with `prune=False`."""

from tests.shops import await_reason
from tests.support import config_map, eventually


def test_keep_works_on_a_child_that_is_no_longer_desired(start, new_owner, other):
    start(lambda owner: [config_map(owner["spec"]["child"])], prune=False)
    owner = await_reason(other, new_owner(child="old"))
    await_reason(other, other.patch(owner, {"spec": {"child": "new"}}))
    other.patch(config_map("old"), {"metadata": {"annotations": {"reconcilekit/keep": "true"}}})
    eventually(lambda: "ownerReferences" not in other.get(config_map("old"))["metadata"])
    assert "ownerReferences" in other.get(config_map("new"))["metadata"]
