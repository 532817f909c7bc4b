import copy
import operator
import pickle
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from kubernetes import client

import reconcilekit as rk
from tests.pods.samples import parts_of, small_pod, web_template
from tests.support import config_map, deployment, manifest

WEB = rk.PodTemplate(web_template())
SMALL = rk.PodTemplate(small_pod())
HELPER = {"name": "helper", "image": "example.invalid/helper:1"}


def main_of(template):
    return template.clone()["spec"]["containers"][0]


def test_every_kind_of_source_gives_the_same_template(tmp_path):
    template = web_template()
    workloads = [
        manifest("apps/v1", "StatefulSet", "a", spec={"template": template}),
        manifest("batch/v1", "CronJob", "a", spec={"jobTemplate": {"spec": {"template": template}}}),
        manifest("v1", "PodTemplate", "a", template=template),
        manifest("example.com/v1", "Rollout", "a", spec={"template": template}),
    ]
    model = WEB.as_model(client.V1PodTemplateSpec)
    file = tmp_path / "app.yaml"
    file.write_text(yaml.safe_dump_all([config_map(), workloads[0]]))
    job = client.V1Job(spec=client.V1JobSpec(template=model))
    for source in (*workloads, model, job, file, file.read_text(), WEB, pickle.loads(pickle.dumps(WEB))):
        assert rk.PodTemplate(source) == WEB
        assert hash(rk.PodTemplate(source)) == hash(WEB)
        assert rk.PodTemplate(source).clone() == template
    assert SMALL.clone() == small_pod() == rk.PodTemplate(SMALL.as_model(client.V1Pod)).clone()
    assert rk.PodTemplate(template["spec"]).clone() == {"spec": template["spec"]}
    assert WEB != SMALL


def test_a_clone_shares_nothing_even_where_the_source_shared_with_itself():
    source = small_pod()
    source["spec"]["containers"] *= 2
    template = rk.PodTemplate(source)
    parts = [*parts_of(template.clone()), *parts_of(template.clone())]
    assert {type(part) for part in parts} == {dict, list}
    assert len({id(part) for part in parts} - {id(part) for part in parts_of(source)}) == len(parts)


def test_every_way_to_change_any_part_says_what_to_do_instead():
    for part in parts_of(WEB):
        names = (
            ("update", "pop", "clear", "setdefault") if hasattr(part, "keys") else ("append", "pop", "sort")
        )
        in_place = operator.ior if hasattr(part, "keys") else operator.iadd
        attempts = [(operator.setitem, 0, 1), (operator.delitem, 0), (setattr, "spec", 1), (in_place, [])]
        for function, *arguments in [*attempts, *((getattr(type(part), name),) for name in names)]:
            with pytest.raises(rk.FrozenError, match=r"clone\(\)"):
                function(part, *arguments)
        assert pickle.loads(pickle.dumps(part)) == part
    with pytest.raises(rk.FrozenError):
        WEB.__init__(small_pod())


names = st.sampled_from(["web", "proxy", "helper", "config", "A"])
containers = st.builds(lambda name: {"name": name, "image": "i", "env": [{"name": "A"}]}, names)
texts = st.dictionaries(names, st.none() | names, max_size=2)
in_web = st.just({"container": "web"})
DERIVATIONS = {
    "with_image": (st.tuples(names), in_web),
    "with_command": (st.tuples(st.lists(names)), in_web),
    "with_env": (st.tuples(texts | st.builds(lambda: {"B": {"fieldRef": {"fieldPath": "x"}}})), in_web),
    "with_resources": (st.tuples(), st.builds(lambda: {"limits": {"cpu": 1}, "container": "web"})),
    "with_labels": (st.tuples(texts), st.just({})),
    "with_annotations": (st.tuples(texts), st.just({})),
    "with_volume": (st.tuples(names, st.builds(lambda: {"emptyDir": {}})), st.just({})),
    "with_mount": (st.tuples(names, names), in_web),
    "with_sidecar": (st.tuples(containers), st.fixed_dictionaries({"native": st.booleans()})),
    "with_init_container": (st.tuples(containers), st.just({})),
    "with_scheduling": (
        st.tuples(),
        st.builds(lambda t: {"node_selector": t, "tolerations": [{"key": "k"}]}, texts),
    ),
    "with_deadline": (st.tuples(st.none() | st.integers(0, 9)), st.just({})),
    "with_overlay": (st.builds(lambda c: ({"spec": {"containers": [c]}},), containers), st.just({})),
    "with_checksum": (st.tuples(st.builds(config_map)), st.just({})),
}


def wreck(value):
    for part in parts_of(value):
        if type(part) in (dict, list):
            part.clear()


@given(st.data())
def test_no_sequence_of_derivations_or_edits_to_clones_changes_a_template(data):
    assert set(DERIVATIONS) == {name for name in dir(rk.PodTemplate) if name.startswith("with_")}
    source = web_template()
    first = rk.PodTemplate(source)
    history = [(first, web_template(), hash(first))]
    wreck(source)
    for method in data.draw(st.lists(st.sampled_from(sorted(DERIVATIONS)), min_size=1, max_size=8)):
        template = history[data.draw(st.integers(0, len(history) - 1))][0]
        given_arguments = data.draw(st.tuples(*DERIVATIONS[method]))
        arguments, options = copy.deepcopy(given_arguments)
        try:
            derived = getattr(template, method)(*arguments, **options)
            history.append((derived, copy.deepcopy(derived.clone()), hash(derived)))
        except rk.InputError:
            pass
        assert (arguments, options) == given_arguments
        wreck([arguments, options, template.clone(), template.as_template()])
        wreck([template.as_pod("a"), template.as_job("a")])
        template.as_model(client.V1PodSpec).containers.clear()
    for template, content, digest in history:
        assert (template.clone(), dict(template), hash(template)) == (content, content, digest)


def test_each_derivation_does_what_it_says_and_the_server_takes_the_result(other):
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    derived = (
        SMALL.with_sidecar(HELPER)
        .with_init_container(client.V1Container(name="setup", image="setup"), first=True)
        .with_image("new")
        .with_command(["sh"], args=["-c", "date"])
        .with_env({"A": "1", "B": "2", "C": {"fieldRef": {"fieldPath": "metadata.name"}}})
        .with_env({"A": "3", "B": None})
        .with_resources(requests={"cpu": 0.5, "memory": "1Gi"})
        .with_resources(requests={"memory": None}, limits={"cpu": 1})
        .with_labels({"a": "1", "b": ""})
        .with_labels({"a": None})
        .with_annotations({"example.com/Note": "any text"})
        .with_volume("data", {"hostPath": {"path": "/a"}})
        .with_volume("data", {"emptyDir": {}})
        .with_mount("data", "/data")
        .with_mount("data", "/data", read_only=True, sub_path="x")
        .with_scheduling(node_selector={"disk": "ssd"}, tolerations=[{"operator": "Exists"}] * 2)
        .with_scheduling(topology_spread=[spread, spread | {"maxSkew": 2}], affinity={"podAffinity": {}})
        .with_deadline(59.5)
    )
    main = {
        "name": "main",
        "image": "new",
        "command": ["sh"],
        "args": ["-c", "date"],
        "env": [
            {"name": "A", "value": "3"},
            {"name": "C", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        ],
        "resources": {"requests": {"cpu": "0.5"}, "limits": {"cpu": "1"}},
        "volumeMounts": [{"name": "data", "mountPath": "/data", "readOnly": True, "subPath": "x"}],
    }
    assert derived.as_template() == {
        "metadata": {"labels": {"b": ""}, "annotations": {"example.com/Note": "any text"}},
        "spec": {
            "initContainers": [{"name": "setup", "image": "setup"}, HELPER | {"restartPolicy": "Always"}],
            "containers": [main],
            "volumes": [{"name": "data", "emptyDir": {}}],
            "nodeSelector": {"disk": "ssd"},
            "tolerations": [{"operator": "Exists"}],
            "affinity": {"podAffinity": {}},
            "topologySpreadConstraints": [spread | {"maxSkew": 2}],
            "activeDeadlineSeconds": 60,
        },
    }
    other.create(derived.as_pod())
    other.create(derived.as_job(spec={"backoffLimit": 0}))


def test_an_init_container_or_the_annotated_default_can_be_the_target():
    assert WEB.with_image("x", container="migrate")["spec"]["initContainers"][0]["image"] == "x"
    chosen = WEB.with_annotations({"kubectl.kubernetes.io/default-container": "proxy"}).with_image("x")
    assert [container["image"] == "x" for container in chosen["spec"]["containers"]] == [False, True]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (
            lambda: WEB.with_image("x", container="wbe"),
            "none is named 'wbe'. The template has: migrate, web, proxy",
        ),
        (lambda: WEB.with_env({"A": "1"}), "say which one. The template has: migrate, web, proxy"),
        (lambda: WEB.with_mount("data", "/d", container="web"), "The template has: config, tmp"),
        (lambda: WEB.with_sidecar({"name": "web", "image": "x"}), "spec.containers has a 'web' already"),
        (lambda: SMALL.with_sidecar({"name": "a"}), "image: missing"),
        (lambda: SMALL.with_command("rm -rf /tmp/x"), "must be a list of words"),
        (lambda: SMALL.with_command(["sleep", 5]), "command[1]: must be text"),
        (lambda: SMALL.with_env({"PORT": 80}), "env.PORT: must be text"),
        (lambda: SMALL.with_resources(limits={"memory": "1GB"}), "limits.memory: must be a quantity"),
        (lambda: SMALL.with_labels({"a": "x" * 64}), "labels.a: must be at most 63"),
        (lambda: SMALL.with_labels({"a b": "x"}), "not a valid key"),
        (lambda: SMALL.with_deadline(float("nan")), "positive number"),
        (lambda: SMALL.with_scheduling(tolerations={"key": "a"}), "tolerations: must be a list"),
        (lambda: SMALL.with_mount("v", "/d", sub_path=object()), "none is named 'v'"),
        (lambda: WEB.as_pod(), "name: missing"),
        (lambda: SMALL.as_model(dict), "model: must be one of"),
        (lambda: rk.PodTemplate(small_pod(novel=1)).as_model(client.V1Pod), "spec.novel: the installed"),
        (lambda: rk.PodTemplate(config_map()), "found no spec.containers"),
        (lambda: rk.PodTemplate(None), "found no spec.containers"),
        (lambda: rk.PodTemplate("pod.yaml"), "give a file as a Path"),
        (lambda: rk.PodTemplate(yaml.safe_dump_all([small_pod(), deployment()])), "found 2"),
        (lambda: rk.PodTemplate(small_pod(volumes={})), "spec.volumes: must be a list of maps"),
        (lambda: rk.PodTemplate(SMALL.as_model(client.V1Pod).to_dict()), "snake_case"),
        (lambda: SMALL.with_image("\ud800"), "lone surrogate"),
    ],
)
def test_bad_input_is_an_error_that_names_the_cause(attempt, message):
    with pytest.raises(rk.InputError, match=re.escape(message)):
        attempt()


def test_any_text_gives_a_stable_and_distinct_name_that_the_server_takes(other):
    texts = [
        "pv-1",
        "PV-1",
        "pv_1",
        "pv.1",
        "-",
        "卷",
        "a/b",
        "x" * 63,
        "x" * 64,
        "x" * 300 + "y",
        "x" * 300 + "z",
    ]
    names = [other.create(SMALL.as_pod(text))["metadata"]["name"] for text in texts]
    assert names[:2] == ["pv-1", "pv-1-2cd4fe8854"]
    assert max(map(len, names)) == 63
    for text in texts:
        other.create(SMALL.as_job(text, spec={"completionMode": "Indexed", "completions": 1000}))


def test_a_model_takes_quantities_that_are_numbers():
    template = SMALL.with_overlay(
        {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 1}}}]}}
    )
    job = template.as_model(client.V1Job, "work", namespace="shop")
    assert job.spec.template.spec.containers[0].resources.limits == {"cpu": "1"}
    assert (job.metadata.namespace, job.spec.template.spec.restart_policy) == ("shop", "Never")


def test_a_pod_from_the_cluster_is_freed_of_its_node_and_its_controller(other):
    source = SMALL.with_labels({"app": "a", "pod-template-hash": "abc"}).with_scheduling(node_name="node-1")
    again = other.create(rk.PodTemplate(other.create(source.as_pod())).as_pod("again"))
    assert (again["metadata"]["labels"], again["spec"].get("nodeName")) == ({"app": "a"}, None)


def test_a_template_can_stand_in_a_desired_object_or_be_one(reconciler, other):
    workload = deployment("web")
    workload["spec"]["template"] = WEB
    assert reconciler.reconcile([workload, SMALL], name="web").changed
    assert not reconciler.reconcile([workload, SMALL], name="web").changed
    workload["spec"]["template"] = WEB.with_image("new", container="web")
    assert len(reconciler.reconcile([workload, SMALL], name="web").outcomes) == 1
    assert main_of(rk.PodTemplate(other.get(deployment("web"))))["image"] == "new"


def test_its_repr_shows_no_values():
    assert repr(SMALL.with_env({"PASSWORD": "hunter2"})) == "<PodTemplate of main>"
