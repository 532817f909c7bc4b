from hypothesis import strategies as st

from tests.support import manifest

scalars = (
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(-1e9, 1e9) | st.text(max_size=12)
)
keys = st.sampled_from(["name", "env", "limits", "cpu", "ports", "a.b/c"]) | st.text(max_size=4)
json_values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(keys, inner, max_size=4),
    max_leaves=15,
)
object_lists = st.dictionaries(st.sampled_from("abcd"), st.dictionaries(keys, json_values, max_size=4)).map(
    lambda specs: [manifest("example.com/v1", "Thing", name, spec=spec) for name, spec in specs.items()]
)
