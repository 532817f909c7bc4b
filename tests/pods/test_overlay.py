import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import reconcilekit as rk
from tests.pods.samples import web_template
from tests.support import PATCH_TYPES, manifest

WEB = rk.PodTemplate(web_template())


def in_web(**fields):
    return {"spec": {"containers": [{"name": "web", **fields}]}}


@pytest.fixture
def agrees(other):
    """Compares our merge with the server's, each with the server's defaults."""
    holder = manifest("v1", "PodTemplate", "base", template=web_template())
    other.create(holder)

    def compare(overlay):
        path, patch = other.path(holder), {"template": overlay}
        status, theirs = other.send("PATCH", path, patch, PATCH_TYPES["strategic"], dryRun="All")
        assert status == 200, theirs
        merged = holder | {"template": WEB.with_overlay(overlay).clone()}
        status, ours = other.send("PUT", path, merged, dryRun="All", fieldValidation="Strict")
        assert status == 200, ours
        assert ours["template"] == theirs["template"]

    return compare


def test_directives_nulls_and_whole_lists_merge_as_on_the_server(agrees):
    claim = {"persistentVolumeClaim": {"claimName": "data"}}
    for overlay in (
        {},
        {"metadata": {"labels": {"tier": None, "new": "1"}, "finalizers": ["a.b/c"]}},
        {"metadata": {"labels": {"$patch": "replace", "only": "this"}}},
        {"spec": {"nodeSelector": {"$patch": "delete"}, "tolerations": [{"operator": "Exists"}]}},
        {"spec": {"initContainers": None, "imagePullSecrets": [], "tolerations": []}},
        {"spec": {"containers": [{"name": "proxy", "$patch": "delete"}]}},
        {"spec": {"containers": [{"$patch": "replace"}, {"name": "web", "image": "alone:1"}]}},
        {"spec": {"volumes": [{"name": "tmp", "emptyDir": None, **claim}]}},
        {"spec": {"volumes": [{"name": "tmp", "$retainKeys": ["name", *claim], **claim}]}},
        {
            "spec": {
                "topologySpreadConstraints": [{"topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}]
            }
        },
        {
            "spec": {
                "hostAliases": [{"ip": "127.0.0.1", "hostnames": ["a"]}],
                "securityContext": {"fsGroup": None},
            }
        },
        in_web(args=["--other"], resources={"limits": None}),
        in_web(ports=[{"containerPort": 8081, "name": "stats"}]),
        in_web(env=[{"name": "N", "value": "1"}, {"name": "A", "value": "2"}, {"name": "N", "value": "3"}]),
        in_web(env=[{"name": "PASSWORD", "value": "x", "valueFrom": None}]),
        in_web(readinessProbe={"$patch": "replace", "tcpSocket": {"port": 1}}),
    ):
        agrees(overlay)


def keyed(key, values, **fields):
    change = st.fixed_dictionaries({key: st.sampled_from(values), **fields})
    deletion = st.fixed_dictionaries({key: st.sampled_from(values), "$patch": st.just("delete")})
    return st.lists(change | change | deletion, unique_by=lambda item: item[key], max_size=4)


words = st.sampled_from(["x", "y"])
container_changes = st.fixed_dictionaries(
    {"name": st.sampled_from(["web", "proxy"])},
    optional={
        "env": keyed("name", list("ABCDEF"), value=words),
        "ports": keyed("containerPort", [8080, 8081, 9090, 1], protocol=st.sampled_from(["TCP", "UDP"])),
        "volumeMounts": keyed("mountPath", ["/tmp", "/etc/app", "/new"], name=st.just("tmp")),
        "args": st.none() | st.lists(words),
    },
)
overlays = st.fixed_dictionaries(
    {
        "metadata": st.fixed_dictionaries(
            {"labels": st.dictionaries(st.sampled_from(["app", "b"]), st.none() | words)}
        ),
        "spec": st.fixed_dictionaries(
            {
                "containers": st.lists(
                    container_changes | st.just({"name": "extra", "image": "x"}),
                    unique_by=lambda c: c["name"],
                ),
                "initContainers": keyed("name", ["migrate", "one", "two"], image=words.map("{}:1".format)),
                "imagePullSecrets": keyed("name", ["registry", "mirror"]),
            }
        ),
    }
)


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(overlay=overlays)
def test_random_overlays_merge_as_on_the_server_order_included(agrees, overlay):
    agrees(overlay)


def test_every_list_in_the_servers_schema_is_merged_by_the_servers_key_or_replaced(other):
    schemas = other.send("GET", "/openapi/v3/api/v1")[1]["components"]["schemas"]

    def lists_in(schema, wrap):
        reference = schema.get("allOf", [schema])[0].get("$ref", "").rpartition("/")[2]
        for name, field in schemas.get(reference, {}).get("properties", {}).items():
            key = field.get("x-kubernetes-patch-merge-key")
            if field.get("type") != "array":
                yield from lists_in(field, lambda value, name=name: wrap({name: value}))
                continue
            is_merged = "merge" in field.get("x-kubernetes-patch-strategy", "")
            yield is_merged, key, lambda value, name=name: wrap({name: value})
            if key:
                item = {key: "same", "image": "x"}
                yield from lists_in(field["items"], lambda value, n=name, i=item: wrap({n: [i | value]}))

    def pod_with(spec):
        return {"spec": {"containers": [{"name": "main", "image": "x"}]} | spec}

    found = list(lists_in({"$ref": "io.k8s.api.core.v1.PodSpec"}, pod_with))
    assert len(found) > 50
    for is_merged, key, wrap in found:
        old, new = (
            wrap([word if is_merged and not key else {key or "name": word, "image": "x"}])
            for word in ("OLD", "NEW")
        )
        assert ("OLD" in str(rk.PodTemplate(old).with_overlay(new, allow=["spec"]).clone())) == is_merged, old


@pytest.mark.parametrize(
    ("overlay", "message"),
    [
        (
            {"spec": {"containers": [{"name": "wbe", "args": []}]}},
            "no image. The template has: migrate, web, proxy",
        ),
        ({"spec": {"containers": [{"image": "x"}]}}, "spec.containers[0]: must be a map with a name"),
        ({"spec": {"containers": "web"}}, "spec.containers: must be a list of maps"),
        ({"spec": {"$patch": "delete"}}, "a pod needs at least one"),
        ({"spec": {"$patch": ["x"]}}, "must be replace or delete"),
        ({"spec": {"$setElementOrder/containers": []}}, "the only directives"),
        ({"spec": {"$retainKeys": [], "hostname": "a"}}, "names every field"),
        ({"containers": []}, "only metadata and spec"),
        ([], "overlay: must be a map"),
    ],
)
def test_a_bad_overlay_is_an_error_that_names_the_field(overlay, message):
    with pytest.raises(rk.InputError, match=re.escape(message)):
        WEB.with_overlay(overlay)


ALLOWED = ["spec.containers[*].resources", "spec.nodeSelector.zone", "spec.securityContext.fsGroup"]


def test_an_overlay_may_change_what_is_allowed():
    containers = [{"name": name, "resources": {"limits": {"cpu": "2"}}} for name in ("proxy", "web")]
    overlay = {
        "spec": {"containers": containers, "nodeSelector": {"zone": "a"}, "securityContext": {"fsGroup": 1}}
    }
    assert (
        WEB.with_overlay(overlay, allow=ALLOWED) == WEB.with_overlay(overlay) != WEB.with_overlay(None) == WEB
    )


@pytest.mark.parametrize(
    ("overlay", "field"),
    [
        (
            in_web(securityContext={"privileged": True}),
            "spec.containers[name=web].securityContext.privileged",
        ),
        (in_web(securityContext=None), "spec.containers[name=web].securityContext"),
        ({"spec": {"containers": [{"name": "extra", "image": "x"}]}}, "spec.containers[name=extra]"),
        ({"spec": {"nodeSelector": {"$patch": "replace", "zone": "a"}}}, "spec.nodeSelector"),
        ({"spec": {"automountServiceAccountToken": False}}, "spec.automountServiceAccountToken"),
    ],
)
def test_an_overlay_may_change_nothing_else(overlay, field):
    with pytest.raises(rk.InputError, match=re.escape(f"{field}: may not be changed")):
        WEB.with_overlay(overlay, allow=ALLOWED)


def test_a_container_may_get_its_image_after_an_overlay_but_may_not_lose_it():
    bare = rk.PodTemplate({"containers": [{"name": "main"}]})
    change = {"name": "main", "args": ["--fast"]}
    overlay = {"spec": {"containers": [change]}}
    assert bare.with_overlay(overlay).with_image("a:1") == bare.with_image("a:1").with_overlay(overlay)
    with pytest.raises(rk.InputError, match="is left with no image"):
        bare.with_image("a:1").with_overlay({"spec": {"containers": [change | {"image": None}]}})
    with pytest.raises(rk.InputError, match="wrong list"):
        bare.with_overlay({"spec": {"initContainers": [change]}})
