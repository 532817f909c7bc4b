"""Two processes keep one set through rounds of faults. `make soak` runs more rounds than CI does."""

import contextlib
import json
import random
import subprocess
import sys
import time

import psutil
import pytest

from reconcilekit.testing import ControlPlane, FaultyProxy
from tests.generated import application
from tests.oracle import holds, random_edit, stored_form
from tests.support import PATCH_TYPES, Other, config_map, eventually, manifest, secret

WORKER = """
import json, logging, pathlib, sys, time
import reconcilekit as rk
logging.disable(logging.WARNING)
kubeconfig, desired = map(pathlib.Path, sys.argv[1:])
with rk.Reconciler(rk.Credentials.from_kubeconfig(kubeconfig), manager="soak", timeout=5) as reconciler:
    while True:
        try:
            reconciler.reconcile(json.loads(desired.read_text()), name="soak", namespace="default", prune=True)
        except rk.ReconcileKitError as error:
            print(error, flush=True)
        time.sleep(0.1)
"""
EVERYTHING = [*application(0), *application(1)]
KINDS = sorted({(obj["apiVersion"], obj["kind"]) for obj in EVERYTHING})


class Soak:
    def __init__(self, stack, folder, seed):
        self.chance, self.folder = random.Random(seed), folder
        self.plane = stack.enter_context(ControlPlane())
        self.proxy = stack.enter_context(FaultyProxy(self.plane, "proxied"))
        self.other = Other(self.plane)
        stack.callback(self.other.close)
        self.foreign = [self.other.create(config_map("foreign")), self.other.create(secret("foreign", a="1"))]
        self.tokens = 0
        self.change_desired()
        self.workers = [
            self._start(stack, "a", self.proxy.kubeconfig),
            self._start(stack, "b", self._service_account()),
        ]

    def _service_account(self):
        account = {"kind": "ServiceAccount", "name": "soak", "namespace": "kube-system"}
        role = {"kind": "ClusterRole", "name": "cluster-admin"}
        self.other.create(
            manifest("v1", "ServiceAccount", "") | {"metadata": {"name": "soak", "namespace": "kube-system"}}
        )
        self.other.create(
            manifest(
                "rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "soak", roleRef=role, subjects=[account]
            )
        )
        self.rotate_token()
        config = self.plane.kubeconfig_for("unused")
        config["users"][0]["user"] = {"tokenFile": str(self.folder / "token")}
        return config

    def _start(self, stack, name, kubeconfig):
        self._publish(name, json.dumps(kubeconfig))
        command = [sys.executable, "-c", WORKER, self.folder / name, self.folder / "desired"]
        log = stack.enter_context((self.folder / f"{name}.log").open("w"))
        worker = stack.enter_context(psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT))
        stack.callback(lambda: worker.poll() is None and worker.kill())
        return worker

    def _publish(self, name, text):
        (self.folder / "next").write_text(text)
        (self.folder / "next").replace(self.folder / name)

    def change_desired(self):
        self.desired = json.loads(json.dumps(self.chance.sample(EVERYTHING, self.chance.randint(3, 14))))
        for obj in self.desired:
            obj["metadata"]["labels"]["release"] = str(self.chance.randrange(3))
            if obj["kind"] == "Secret":
                obj["stringData"]["password"] += str(self.chance.randrange(2))
        self._publish("desired", json.dumps(self.desired))

    def edit(self):
        obj = self.chance.choice(self.desired)
        live, wanted = self.other.get(obj), stored_form(obj)
        if live and holds(live, wanted):
            patch = [random_edit(self.chance, wanted, live)]
            self.other.send("PATCH", self.other.path(obj), patch, PATCH_TYPES["json"], fieldManager="rival")

    def delete(self):
        self.other.send("DELETE", self.other.path(self.chance.choice(self.desired)))

    def copy_a_member(self):
        if live := self.other.get(
            self.chance.choice([obj for obj in EVERYTHING if obj["kind"] == "ConfigMap"])
        ):
            live["metadata"] |= {"name": f"foreign-{len(self.foreign)}", "uid": None, "resourceVersion": None}
            self.foreign.append(self.other.create(live))

    def cut_connections(self):
        self.proxy.cut_watches()

    def lose_replies(self):
        luck = random.Random(self.chance.random())
        self.proxy.fault = lambda request: (
            luck.choice([None, "lose_reply", 503]) if request.is_write else None
        )

    def rotate_token(self):
        """Each token is bound to a Secret, so that deleting the Secret revokes it."""
        self.tokens += 1
        anchors = [
            secret() | {"metadata": {"name": f"anchor-{n}", "namespace": "kube-system"}}
            for n in (self.tokens, self.tokens - 1)
        ]
        bound = {
            "apiVersion": "v1",
            "kind": "Secret",
            "name": self.other.create(anchors[0])["metadata"]["name"],
        }
        path = "/api/v1/namespaces/kube-system/serviceaccounts/soak/token"
        self._publish(
            "token", self.other.send("POST", path, {"spec": {"boundObjectRef": bound}})[1]["status"]["token"]
        )
        self.other.send("DELETE", self.other.path(anchors[1]))

    def restart_api_server(self):
        self.other.close()
        self.plane.restart_api_server()

    def disturb(self, *, restart):
        faults = [self.change_desired, self.edit, self.edit, self.delete, self.copy_a_member]
        faults += [self.cut_connections, self.lose_replies, self.rotate_token]
        chosen = self.chance.choices(faults, k=14) + [self.restart_api_server] * restart
        for fault in self.chance.sample(chosen, len(chosen)):
            fault()
            time.sleep(self.chance.uniform(0, 0.15))
        self.proxy.fault = lambda request: None

    def differences(self):
        listed = {
            (kind, obj["metadata"]["name"])
            for version, kind in KINDS
            for obj in self.other.list(version, kind)
        }
        members = {(kind, name) for kind, name in listed if name.startswith("app-")}
        wrong = {
            (o["kind"], o["metadata"]["name"])
            for o in self.desired
            if not holds(self.other.get(o), stored_form(o))
        }
        return wrong | (members ^ {(obj["kind"], obj["metadata"]["name"]) for obj in self.desired})

    def is_at_rest(self):
        assert [worker.poll() for worker in self.workers] == [None, None], self.logs()
        if self.differences():
            return False
        audit = self.plane.audit()
        time.sleep(1)
        return not audit.writes and not self.differences()

    def usage(self):
        return [
            (w.memory_info().rss / 2**20, len(w.net_connections()), w.num_threads()) for w in self.workers
        ]

    def report(self):
        wrong = [obj for obj in EVERYTHING if (obj["kind"], obj["metadata"]["name"]) in self.differences()]
        desired = [(obj["kind"], obj["metadata"]["name"]) for obj in self.desired]
        records = self.other.list("v1", "ConfigMap", labelSelector="applyset.kubernetes.io/id")
        return json.dumps({"live": list(map(self.other.get, wrong)), "desired": desired, "records": records})

    def logs(self):
        return "".join((self.folder / f"{name}.log").read_text()[-1500:] for name in "ab")


@pytest.mark.timeout(0)
@pytest.mark.slow
def test_after_each_quiet_spell_all_is_as_desired_and_at_rest(request, tmp_path):
    rounds, seed = request.config.getoption("--soak-rounds"), request.config.getoption("--soak-seed")
    with contextlib.ExitStack() as stack:
        soak, history = Soak(stack, tmp_path, seed), []
        for number in range(rounds):
            soak.disturb(restart=number % 10 == 3)
            try:
                eventually(soak.is_at_rest, timeout=120)
            except AssertionError:
                pytest.fail(f"round {number} of seed {seed}: {soak.report()}\n{soak.logs()}")
            assert all(soak.other.get(obj) == obj for obj in soak.foreign)
            history.append(soak.usage())
            print(f"round {number}:", *(f"{m:.1f} MiB, {s} sockets, {t} threads;" for m, s, t in history[-1]))

    for usage in history[2:]:
        for (memory, sockets, threads), (warm, _, _) in zip(usage, history[1], strict=True):
            # A watch and its wake-up handle for each kind, and the connections of 8 parallel requests.
            assert memory < warm + 10
            assert sockets <= 2 * len(KINDS) + 10
            assert threads <= 2 * len(KINDS) + 12
