"""Telling callers which set needs another look."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.pickling import pickled_by_public_name
from reconcilekit._sets.marks import ObjectSet
from reconcilekit._watch.store import MemberEvent

_BURST_SECONDS = 0.1
OBJECTS_IN_NOTICE = 20


@pickled_by_public_name
@dataclass(frozen=True, slots=True)
class Notice:
    """Says that a set needs reconciling again. A Subscription yields these.

    name, namespace: the set's. For an owner's set, `name` is the owner's, and `owner` refers to it.
    drifted: a member may have drifted. If it has not after all, the reconcile that follows sends no write.
    readiness_changed: a member became ready, or stopped being ready.
    objects: up to 20 of the members that changed.
    """

    name: str
    namespace: str
    owner: ObjectRef | None
    drifted: bool = False
    readiness_changed: bool = False
    objects: tuple[ObjectRef, ...] = ()


class Subscription:
    """Notices about the sets that a Reconciler has seen. Get one from `Reconciler.subscribe`, in a `with` block.

    Iterate over it, or call `get`. It holds at most one Notice for each set, however slowly you read.
    """

    def __init__(self, on_close: Callable[["Subscription"], None]) -> None:
        self._on_close = on_close
        self._changed = threading.Condition()
        self._pending: dict[str, tuple[float, Notice]] = {}
        self._closed = False

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._closed

    def get(self, timeout: float | None = None) -> Notice | None:
        """The next notice, or None after `timeout` seconds or once closed."""
        deadline = None if timeout is None else time.monotonic() + timeout
        with self._changed:
            while not self._closed:
                now = time.monotonic()
                set_id, (due, notice) = next(iter(self._pending.items()), ("", (None, None)))
                if due is not None and due <= now:
                    del self._pending[set_id]
                    return notice
                if deadline is not None and deadline <= now:
                    break
                self._changed.wait(
                    min((end - now for end in (due, deadline) if end is not None), default=None)
                )
        return None

    def close(self) -> None:
        """End the subscription, and any iteration over it."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._on_close(self)

    def __iter__(self) -> Iterator[Notice]:
        return iter(self.get, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _add(self, object_set: ObjectSet, event: MemberEvent) -> None:
        owner = object_set.owner.ref if object_set.owner else object_set.finalizes
        blank = Notice(object_set.name, object_set.namespace, owner)
        with self._changed:
            due, notice = self._pending.get(event.set_id) or (time.monotonic() + _BURST_SECONDS, blank)
            merged = replace(
                notice,
                drifted=notice.drifted or event.drifted,
                readiness_changed=notice.readiness_changed or not event.drifted,
                objects=tuple(sorted({*notice.objects, event.ref}))[:OBJECTS_IN_NOTICE],
            )
            self._pending[event.set_id] = (due, merged)
            self._changed.notify()


class Subscribers:
    def __init__(self, set_with_id: Callable[[str], ObjectSet | None]) -> None:
        self._lock, self._set_with_id = threading.Lock(), set_with_id
        self._subscriptions: tuple[Subscription, ...] = ()

    def __bool__(self) -> bool:
        return bool(self._subscriptions)

    def subscribe(self) -> Subscription:
        subscription = Subscription(self._unsubscribe)
        with self._lock:
            self._subscriptions += (subscription,)
        return subscription

    def notify(self, event: MemberEvent) -> None:
        if (object_set := self._set_with_id(event.set_id)) is not None:
            for subscription in self._subscriptions:
                subscription._add(object_set, event)

    def close(self) -> None:
        for subscription in self._subscriptions:
            subscription.close()

    def _unsubscribe(self, subscription: Subscription) -> None:
        with self._lock:
            self._subscriptions = tuple(other for other in self._subscriptions if other is not subscription)
