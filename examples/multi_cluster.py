"""A controller that reads each member cluster's kubeconfig from a Secret, while the certificates rotate.

    python examples/multi_cluster.py [fault|fix]

One local API server plays the hub and, through one user each, the members. It needs
reconcilekit[testing].
"""

import base64
import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

import psutil
import yaml
from kubernetes import client, config

import reconcilekit as rk
from reconcilekit.testing import ControlPlane

MEMBERS, ROTATIONS, PASSES = 10, 5, 4
IDLE_TTL = 1  # short, so that the example ends soon; the default is two minutes


@contextlib.contextmanager
def fault():
    """A dict of clients. Each rotation adds one, and nothing ever takes one out."""
    clients = {}

    def connect(kubeconfig):
        if kubeconfig not in clients:
            # This would also run any exec plugin that the Secret's author put there.
            clients[kubeconfig] = config.new_client_from_config_dict(yaml.safe_load(kubeconfig))
        return contextlib.nullcontext(clients[kubeconfig])

    yield connect


@contextlib.contextmanager
def fix():
    """One pool for the life of the process, and a lease for each reconcile."""
    with rk.ClientPool(max_size=2 * MEMBERS, idle_ttl=IDLE_TTL) as pool:
        yield lambda kubeconfig: pool.lease(rk.Credentials.from_kubeconfig_text(kubeconfig))


def reconcile_members(hub, connect):
    for secret in hub.list_namespaced_secret("default", label_selector="example.com/member").items:
        with connect(base64.b64decode(secret.data["kubeconfig"])) as member:
            review = client.AuthenticationV1Api(member).create_self_subject_review(
                client.V1SelfSubjectReview()
            )
        assert review.status.user_info.username == secret.metadata.name


def rotate_secrets(plane, hub):
    hub.delete_collection_namespaced_secret("default", label_selector="example.com/member")
    for name in (f"member-{number}" for number in range(MEMBERS)):
        secret = {
            "metadata": {"name": name, "labels": {"example.com/member": "true"}},
            "stringData": {"kubeconfig": json.dumps(plane.kubeconfig_for(name))},
        }
        hub.create_namespaced_secret("default", secret)


def run(controller, plane, hub):
    def sockets():
        return {connection.laddr for connection in psutil.Process().net_connections()}

    def usage():
        return f"{len(sockets() - before)} sockets, {len(list(Path(folder).iterdir()))} temporary files"

    print(f"{controller.__name__}: {MEMBERS} members, each reconciled {PASSES} times a rotation")
    hub.list_namespace()
    before = sockets()
    with tempfile.TemporaryDirectory() as folder, controller() as connect:
        tempfile.tempdir = folder  # to count what is written there
        for rotation in range(1, ROTATIONS + 1):
            rotate_secrets(plane, hub)
            for _ in range(PASSES):
                reconcile_members(hub, connect)
            print(f"  rotation {rotation}: {usage()}")
        deadline = time.monotonic() + 3 * IDLE_TTL
        while sockets() - before and time.monotonic() < deadline:
            time.sleep(0.1)
        print(f"  idle: {usage()}")
        tempfile.tempdir = None


def demonstrate(plane, modes=("fault", "fix")):
    with rk.ClientPool() as pool, pool.lease(plane.credentials) as api_client:
        for mode in modes:
            run(fault if mode == "fault" else fix, plane, client.CoreV1Api(api_client))


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["fault"], ["fix"]):
        sys.exit("usage: multi_cluster.py [fault|fix]")
    with ControlPlane() as control_plane:
        demonstrate(control_plane, sys.argv[1:] or ("fault", "fix"))
