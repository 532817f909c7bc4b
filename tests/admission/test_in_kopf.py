import asyncio
import contextlib
import queue
import threading

import kopf

from reconcilekit import admission
from reconcilekit.testing import Webhook
from tests.support import deployment


def pin(template):
    template["spec"]["containers"][0]["image"] = "pinned"


@contextlib.contextmanager
def operator(plane, other, registry):
    """A running kopf, and a handler that passes each review to it."""
    handlers, stop = queue.Queue(), threading.Event()

    async def server(serve):
        loop = asyncio.get_running_loop()

        def handle(review):
            body = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": review.request}
            return asyncio.run_coroutine_threadsafe(serve(body), loop).result()

        handlers.put(handle)
        yield {}
        await asyncio.Event().wait()

    @kopf.on.login(registry=registry)
    def login(**_):
        return kopf.ConnectionInfo(server=plane.url, ca_data=plane.ca_certificate, token=other._token)

    settings = kopf.OperatorSettings()
    settings.admission.server = server
    options = {"registry": registry, "settings": settings, "namespaces": [other.namespace], "stop_flag": stop}
    thread = threading.Thread(target=lambda: asyncio.run(kopf.operator(standalone=True, **options)))
    thread.start()
    try:
        yield handlers.get(timeout=60)
    finally:
        stop.set()
        thread.join()


def test_the_helpers_work_in_a_kopf_handler(plane, other):
    registry = kopf.OperatorRegistry()

    @kopf.on.mutate("apps", "v1", "deployments", registry=registry)
    def mutate(body, old, patch, **_):
        patch.update(admission.merge_patch(body, admission.change_template(body, pin, old=old)))

    with (
        operator(plane, other, registry) as handle,
        Webhook(plane, other.namespace, "deployments", mutate=handle),
    ):
        for live in (other.create(deployment()), other.replace(deployment(image="next"))):
            assert live["spec"]["template"]["spec"]["containers"][0]["image"] == "pinned"
