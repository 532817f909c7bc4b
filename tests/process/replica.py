"""An operator for the tests to run as a process. It takes a JSON file, and prints one JSON event a line."""

import contextlib
import json
import os
import sys
import threading
import time
from pathlib import Path

import structlog

import reconcilekit as rk
from reconcilekit._api.client import Api

settings = json.loads(Path(sys.argv[1]).read_text())
credentials = rk.Credentials.from_kubeconfig(settings["kubeconfig"])
is_working = threading.Event()


def say(event, **fields):
    os.write(1, json.dumps({"event": event, **fields}, default=str).encode() + b"\n")


def children(owner):
    name = owner["metadata"]["name"]
    say("called", owner=name)
    is_working.set()
    while owner["spec"].get("waitsFor") and not os.access(owner["spec"]["waitsFor"], os.F_OK):
        time.sleep(0.02)
    data = {"by": settings["name"]}
    return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}]


def keep_writing():
    """As a user's own thread might. It is no daemon and knows nothing of the loop, so only the fence ends it."""
    api, path = Api(credentials), f"/api/v1/namespaces/{credentials.namespace}/configmaps/pulse"
    is_working.wait()
    try:
        while True:
            with contextlib.suppress(rk.ApiError, rk.UnreachableError):
                api.request("DELETE", path)
            time.sleep(0.05)
    except rk.ClosedError as error:
        say("refused", error=str(error))


def print_event(logger, level, event):
    say(**event)
    raise structlog.DropEvent


structlog.configure([print_event])
if settings["keeps_writing"]:
    threading.Thread(target=keep_writing).start()
with rk.Reconciler(credentials, manager="operator") as reconciler:
    controller = rk.Controller(
        reconciler,
        *settings["kind"],
        children,
        namespace=credentials.namespace,
        selector=settings["selector"],
    )
    rk.run(controller, lease=settings["lease"], lease_duration=settings["duration"], host="127.0.0.1", port=0)
