"""The values in tests/stored/v1/pickles, made with public names alone so that any release can make them."""

import dataclasses

import reconcilekit as rk


def config_map(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def offline_values():
    before = [config_map("changed", a="1"), config_map("removed")]
    after = [config_map("changed", a="2", b="é"), config_map("added", c="3")]
    plan = rk.ActionPlan.between(before, after, namespace="shop")
    diff = rk.diff({"a": 1}, {"a": 2, "b": {"c": [{"d": None}, []]}})
    container = {"name": "web", "image": "web:1", "args": ["-v"], "resources": {}}
    template = rk.PodTemplate({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}})
    errors = [rk.RefusedError("no"), rk.RunawayError("held", 2.5)]
    outcomes = [
        rk.Outcome(a, "failed", diff.changes, error=e) for a, e in zip(plan.actions, errors, strict=False)
    ]
    result = rk.Result(plan, tuple(outcomes), (rk.Waiting(plan.actions[0].ref, "slow"),), ("careful",))
    return {
        "between": plan,
        "against": rk.ActionPlan.against(before, after, namespace="shop"),
        "diff": diff,
        "map": diff.changes[-1].after,
        "result": result,
        "apply error": rk.ApplyError("failed", result),
        "not ready": rk.NotReadyError("late", result),
        "template": template,
        "template map": template["spec"],
        "template list": template["spec"]["containers"],
    }


def cluster_values(credentials):
    """Nothing is created, so the values hold no uid or version and are the same on every cluster."""
    with rk.Reconciler(credentials, manager="pickles", cache=False) as reconciler:
        where = {"name": "pickles", "namespace": "default"}
        plan = reconciler.plan([config_map("pickled", a="1")], **where)
        try:
            reconciler.reconcile([config_map("pickled", **{"bad key": "1"})], **where)
        except rk.ApplyError as error:
            return {"plan": plan, "refusal": error}
    raise AssertionError("the server took a bad key")


def other_values():
    """The values in tests/stored/v1/other-values.pickle."""
    ref = rk.ObjectRef("", "Pod", "shop", "web")
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "login", "interactiveMode": "Never"}
    kubeconfig = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a", "namespace": "shop"}}],
        "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "a", "user": {"exec": plugin, "as": "someone"}}],
    }
    return (
        rk.Condition("Ready", True, "Done"),
        rk.Credentials("127.0.0.1:1", token="token"),
        rk.Credentials.from_kubeconfig(kubeconfig, allow_exec=True),
        rk.KindRule("example.com", "Shop", ready=bool, ignore=("spec.size",)),
        rk.Notice("web", "shop", ref, objects=(ref,)),
        rk.PoolStats(**{field.name: n for n, field in enumerate(dataclasses.fields(rk.PoolStats))}),
        rk.Readiness(False, "slow"),
        rk.RunOutcome(ref, "succeeded"),
        rk.WatchEvent("ADDED", {"kind": "Pod"}),
        rk.WatchState.LISTING,
    )
