"""The same operations for asyncio. They run in threads, so they never block the event loop.

Cancelling a call returns at once. Requests that are in flight may still land; no other is sent.
"""

from reconcilekit.aio._pool import Pool
from reconcilekit.aio._wrappers import Controller, PodRunner, Reconciler, StatusWriter, Subscription, Watch

__all__ = ["Controller", "PodRunner", "Pool", "Reconciler", "StatusWriter", "Subscription", "Watch"]
