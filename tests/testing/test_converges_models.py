import runpy

import pytest

import reconcilekit as rk
from reconcilekit.testing import assert_converges
from tests.support import manifest, unique

OPERATOR = """
import pydantic

class Spec(pydantic.BaseModel):
    zones: set[str]

def site(owner, ctx):
    data = {"zones": ",".join(ctx.spec.zones)}
    yield {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "zones"}, "data": data}
"""


def test_the_order_of_a_set_in_a_typed_spec_is_found(plane, tmp_path):
    (tmp_path / "zones.py").write_text(OPERATOR)
    names = runpy.run_path(str(tmp_path / "zones.py"))["site"].__globals__
    group = f"{unique('zones')}.example.com"
    owner = manifest(f"{group}/v1", "Site", "blog", spec={"zones": list("abcdef")})
    given = [rk.crd(f"{group}/v1", "Site", names["Spec"])]
    with pytest.raises(AssertionError, match="depend on the hash seed"):
        assert_converges(plane, names["site"], [owner], given=given, spec=names["Spec"])
