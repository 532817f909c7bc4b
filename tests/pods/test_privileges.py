"""An overlay without `allow` is refused where the server's own Pod Security baseline would refuse the pod."""

import pytest

import reconcilekit as rk
from tests.support import manifest

PLAIN = rk.PodTemplate({"containers": [{"name": "main", "image": "example.invalid/a"}]})
APP_ARMOR = "container.apparmor.security.beta.kubernetes.io/main"


def in_main(**fields):
    return {"spec": {"containers": [{"name": "main", **fields}]}}


def overlays():
    of_both = [
        *(
            {field: {"type": kind}}
            for field in ("seccompProfile", "appArmorProfile")
            for kind in ("Unconfined", "RuntimeDefault")
        ),
        *({"seLinuxOptions": {"type": kind}} for kind in ("spc_t", "container_t", "container_engine_t")),
        *({"seLinuxOptions": {field: "s0"}} for field in ("user", "role", "level")),
        {"runAsUser": 0},
    ]
    of_container = [
        *({"privileged": flag} for flag in (True, False)),
        *({"capabilities": {"add": ["CHOWN", name]}} for name in ("SYS_ADMIN", "NET_RAW", "ALL", "KILL")),
        {"procMount": "Default"},
    ]
    sysctls = ("kernel.msgmax", "net.ipv4.tcp_rmem", "net.ipv4.ip_forward", "kernel.shm_rmid_forced")
    for context in (*of_both, *({"sysctls": [{"name": name, "value": "1"}]} for name in sysctls)):
        yield {"spec": {"securityContext": context}}
    for context in (*of_both, *of_container):
        yield in_main(securityContext=context)
        yield {"spec": {"initContainers": [{"name": "first", "image": "a", "securityContext": context}]}}
    yield from (
        {"spec": {name: flag}} for name in ("hostNetwork", "hostPID", "hostIPC") for flag in (True, False)
    )
    yield from (
        {"spec": {"volumes": [{"name": "a", **v}]}} for v in ({"hostPath": {"path": "/a"}}, {"emptyDir": {}})
    )
    yield from (in_main(ports=[{"containerPort": 80, "hostPort": port}]) for port in (80, 0))
    yield from ({"metadata": {"annotations": {APP_ARMOR: name}}} for name in ("unconfined", "localhost/mine"))


def is_refused(template, overlay):
    try:
        template.with_overlay(overlay)
    except rk.InputError as error:
        return "raises the pod's privileges" in str(error)
    return False


def test_an_overlay_is_refused_exactly_where_the_baseline_forbids_the_pod(other, namespace):
    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    other.patch(manifest("v1", "Namespace", namespace), {"metadata": {"labels": labels}})
    statuses = set()
    # The table follows the newest baseline. An older server lacks these, or still forbids them.
    newer = {"appArmorProfile": 30, "container_engine_t": 31, "tcp_rmem": 32}
    unknown = [word for word, minor in newer.items() if not other.is_at_least(minor)]
    for overlay in overlays():
        if any(word in str(overlay) for word in unknown):
            continue
        pod = PLAIN.with_overlay(overlay, allow=["metadata", "spec"]).as_pod("a")
        status, reply = other.send("POST", other.path(pod, named=False), pod, dryRun="All")
        assert is_refused(PLAIN, overlay) == (status == 403), (overlay, reply)
        statuses.add(status)
    assert statuses == {201, 403}


@pytest.mark.parametrize(
    "overlay",
    [
        in_main(securityContext={"procMount": "Unmasked"}),
        in_main(livenessProbe={"tcpSocket": {"host": "example.invalid", "port": 1}}),
        in_main(lifecycle={"preStop": {"httpGet": {"host": "example.invalid", "port": 1}}}),
        in_main(volumeMounts=[{"mountPath": "/logs", "readOnly": None}]),
        {"spec": {"securityContext": {"windowsOptions": {"hostProcess": True}}}},
        {"spec": {"ephemeralContainers": [{"name": "a", "securityContext": {"privileged": True}}]}},
        {"spec": {"volumes": [{"name": "logs", "hostPath": {"path": "/"}}]}},
        {
            "spec": {
                "volumes": [{"name": "a", "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}}]
            }
        },
        {"spec": {"serviceAccountName": "admin"}},
        {"spec": {"serviceAccountName": None, "serviceAccount": "admin"}},
        {"spec": {"serviceAccountName": None}},
        {"spec": {"automountServiceAccountToken": None}},
    ],
    ids=str,
)
def test_a_template_keeps_its_own_privileges_and_gains_none(overlay):
    own = {"spec": {"serviceAccountName": "agent", "automountServiceAccountToken": False, "hostPID": True}}
    template = PLAIN.with_overlay(own, allow=["spec"]).with_volume("logs", {"hostPath": {"path": "/var/log"}})
    template = template.with_mount("logs", "/logs", read_only=True)
    assert is_refused(template, overlay)
    assert template.with_overlay(own) == template
    assert not template.with_overlay({"spec": {"hostPID": False}})["spec"]["hostPID"]
