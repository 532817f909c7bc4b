"""The same operations for asyncio. They run in threads, so they never block the event loop.

Cancelling a call returns at once. Requests that are in flight may still land; no other is sent.

Cancelling a wait for an event or a notice loses nothing: the next wait gets it. `progress` callbacks run on the
loop. Do not change a call's arguments until it has returned. One Reconciler runs up to 64 calls at once, and one
PodRunner 1,024; the rest wait. A Pool serves one event loop. It cancels a build only when all who wait for it are
cancelled, and never a closer.
"""

from reconcilekit.aio._pool import Pool
from reconcilekit.aio._wrappers import Controller, PodRunner, Reconciler, StatusWriter, Subscription, Watch

__all__ = ["Controller", "PodRunner", "Pool", "Reconciler", "StatusWriter", "Subscription", "Watch"]
