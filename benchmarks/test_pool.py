"""What a lease costs."""

import time

from kubernetes import client, config

import reconcilekit as rk

HEADING = "Pods and clients"
ROUNDS, REQUESTS = 40, 20


def read(api_client):
    return client.CoreV1Api(api_client).read_namespace("default")


def test_a_lease_beside_a_kept_client_and_a_new_one(race, compare, control_plane):
    kubeconfig = control_plane.kubeconfig_for("benchmark")
    credentials = rk.Credentials.from_kubeconfig(kubeconfig)

    def leased():
        with pool.lease(credentials) as api_client:
            read(api_client)

    def kept():
        read(by_hand)

    def new():
        with config.new_client_from_config_dict(kubeconfig) as api_client:
            read(api_client)

    ways = {"leased": leased, "kept": kept, "new": new}
    with rk.ClientPool() as pool, config.new_client_from_config_dict(kubeconfig) as by_hand:
        seconds = race(
            ways,
            rounds=ROUNDS,
            repeats=dict.fromkeys(ways, REQUESTS),
            before=lambda name: ways[name](),
            clock=time.process_time,
        )
    for work, beside, way in [
        ("Lease a client and read, always as the same user", "a client kept by hand", "kept"),
        (
            "Lease a client and read, with credentials that come with each call",
            "a new client each time",
            "new",
        ),
    ]:
        compare(work, beside, seconds["leased"], seconds[way])
