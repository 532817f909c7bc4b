"""The same operations for asyncio. They run in threads, so they never block the event loop.

Cancelling a call returns at once. Requests that are in flight may still land; no other is sent.
"""

from reconcilekit.aio._controller import Controller
from reconcilekit.aio._reconciler import Reconciler, StatusWriter
from reconcilekit.aio._runner import PodRunner
from reconcilekit.aio._streams import Subscription, Watch

__all__ = ["Controller", "PodRunner", "Reconciler", "StatusWriter", "Subscription", "Watch"]
