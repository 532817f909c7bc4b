"""What it costs a visit to hide the Secrets that its function reads."""

import base64
import contextlib
import queue
import random
import time

import pytest

import reconcilekit as rk
from reconcilekit.testing import ControlPlane
from tests.shops import install_kind
from tests.support import Other, config_map, deployment, manifest, secret

HEADING = "Operators"
READS, VISITS = 100, 10


@pytest.mark.parametrize("state", ["ready", "progressing"])
def test_a_visit_that_reads_a_hundred_secrets(state, race, compare):
    """An owner that is not ready has a message, which is searched for the values at each visit."""
    turns, child = (
        {"Secret": queue.Queue(), "ConfigMap": queue.Queue()},
        deployment if state != "ready" else config_map,
    )
    ended, is_over = queue.Queue(), False

    def children(owner, ctx):
        kind = owner["spec"]["reads"]
        ended.put(kind)  # the visit before this one
        if not is_over:
            turns[kind].get()
        for number in range(READS):
            ctx.require("v1", kind, f"input-{number}")
        ctx.revisit(1e-6)
        return [child(kind.lower())]

    def visit(kind):
        turns[kind].put(None)
        assert ended.get(timeout=60) == kind

    with ControlPlane() as plane, contextlib.closing(Other(plane)) as other:
        for number in range(READS):
            value = base64.b64encode(random.Random(number).randbytes(2304)).decode()
            other.create(secret(f"input-{number}", password=value))
            other.create(config_map(f"input-{number}", password=value))
        owner_kind = install_kind(other)
        with (
            rk.Reconciler(plane.credentials, manager="reader") as reconciler,
            rk.Controller(reconciler, *owner_kind, children),
        ):
            try:
                for kind in turns:
                    other.create(manifest(*owner_kind, kind.lower(), spec={"reads": kind}))
                    assert ended.get(timeout=60) == kind
                    for _ in range(3):
                        visit(kind)
                ways = {kind: lambda kind=kind: visit(kind) for kind in turns}
                seconds = race(ways, rounds=5, repeats=dict.fromkeys(turns, VISITS), clock=time.process_time)
            finally:
                is_over = True
                for turn in turns.values():
                    turn.put(None)
    work = f"Visit a {state} owner that reads {READS} Secrets of 3 KB"
    compare(work, "ours, reading ConfigMaps", seconds["Secret"], seconds["ConfigMap"], at_most=2)
