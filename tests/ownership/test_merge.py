"""When one merge is enough to predict an apply."""

import pytest

from reconcilekit._diff.managed_fields import FieldOwners
from reconcilekit._ownership.merge import Merge


@pytest.mark.parametrize(
    ("live", "desired", "ours", "built_in", "differs"),
    [
        ({"image": "a", "dnsPolicy": "None"}, {"image": "b"}, {"f:image": {}}, True, False),
        ({"image": "a", "tty": True}, {"image": "a"}, {"f:image": {}, "f:tty": {}}, True, False),
        ({"ref": {"name": "a", "kind": "K"}}, {"ref": {"name": "b"}}, {"f:ref": {}}, True, True),
        ({"rules": [{"a": 1, "b": 2}]}, {"rules": [{"a": 1}]}, {"f:rules": {}}, True, True),
        ({"image": "a", "scheme": "HTTP"}, {"image": "a", "scheme": ""}, {"f:image": {}}, True, True),
        ({"sizes": {"a": 1}}, {"sizes": {}}, {"f:sizes": {}}, False, True),
    ],
    ids=["changed", "dropped", "atomic-map", "atomic-list", "defaulted", "once-atomic"],
)
def test_a_merge_says_whether_the_other_way_differs(live, desired, ours, built_in, differs):
    given = ({"spec": live}, {"spec": desired}, FieldOwners({"f:spec": ours}, ()))
    literal = Merge(built_in=built_in, literal=True)
    assert (literal(*given) != Merge(built_in=built_in)(*given)) == differs
    assert literal.is_ambiguous == differs
