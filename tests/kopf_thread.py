"""kopf, run in a thread of the test."""

import asyncio
import contextlib
import threading

import kopf


@contextlib.contextmanager
def running_kopf(plane, kubeconfig, namespaces, register, **options):
    """With the handlers that `register(registry)` adds."""
    registry, stop, identity = kopf.OperatorRegistry(), threading.Event(), kubeconfig["users"][0]["user"]

    @kopf.on.login(registry=registry)
    def login(**_):
        return kopf.ConnectionInfo(
            server=plane.url,
            ca_data=kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"],
            certificate_data=identity["client-certificate-data"],
            private_key_data=identity["client-key-data"],
        )

    register(registry)
    operator = kopf.operator(registry=registry, namespaces=namespaces, stop_flag=stop, **options)
    thread = threading.Thread(target=asyncio.run, args=[operator])
    thread.start()
    try:
        yield thread
    finally:
        stop.set()
        thread.join(60)
    assert not [each for each in threading.enumerate() if "reconcilekit-controller" in each.name]
