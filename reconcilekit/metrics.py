"""Prometheus metrics. Install them with `reconcilekit[metrics]`."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, Self

from reconcilekit import _telemetry
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.text import clip, inert

try:
    from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram
    from prometheus_client.exposition import choose_encoder
except ImportError as error:
    raise ImportError("reconcilekit.metrics needs the extra: install reconcilekit[metrics].") from error

__all__ = ["Metrics"]

_VALUES_OF_A_LABEL = 50
_SERIES_OF_A_METRIC = 250
_LONGEST_VALUE = 128
_OVERFLOW = "other"
_SECONDS = (0.0001, 0.001, 0.01, 0.05, 0.1, 0.5, 1, 5, 15, 60, 300)


class _Family(NamedTuple):
    type: type
    labels: str
    help: str


_FAMILIES = {
    "reconcile_seconds": _Family(Histogram, "result", "Calls of reconcile."),
    "writes": _Family(Counter, "verb kind result", "Actions carried out."),
    "requests": _Family(Counter, "method", "Requests sent, less those of watches."),
    "breaker_trips": _Family(Counter, "loop kind field manager", "Endless loops that were held back."),
    "cache_objects": _Family(Gauge, "", "Objects in caches."),
    "watches": _Family(Gauge, "", "Watches that feed caches."),
    "watch_lists": _Family(Counter, "kind", "Lists that watches began."),
    "watch_connections": _Family(Counter, "kind", "Watch connections attempted."),
    "watch_events": _Family(Counter, "kind", "Watch events received."),
    "watch_failures": _Family(Counter, "kind", "Failed lists and watch connections."),
    "pool_clients": _Family(Gauge, "", "Open clients in pools."),
    "pool_leases": _Family(Counter, "", "Leases asked of pools."),
    "pool_builds": _Family(Counter, "", "Clients built."),
    "pool_build_failures": _Family(Counter, "", "Clients that could not be built."),
    "pool_closes": _Family(Counter, "reason", "Clients closed."),
    "controller_owners": _Family(Gauge, "kind", "Owners that controllers look after."),
    "controller_visits": _Family(Counter, "kind result", "Visits to owners."),
    "rollout_owners": _Family(
        Gauge, "kind state", "Owners that a rollout holds, and those that are updating."
    ),
    "effects": _Family(Counter, "result", "Effects that were done or failed."),
    "queue_wait_seconds": _Family(Histogram, "kind", "How long a due owner waited for a worker."),
    "leader": _Family(Gauge, "", "1 while `run` lets its controllers work, and 0 on a standby."),
    "status_writes": _Family(Counter, "kind", "Writes to the status of owners."),
    "events": _Family(Counter, "result", "Kubernetes Events written, dropped or failed."),
}


class _Metric:
    def __init__(self, name: str, family: _Family) -> None:
        self._labels = family.labels.split()
        buckets = {"buckets": _SECONDS} if family.type is Histogram else {}
        self.collector: Any = family.type(
            name, family.help, self._labels, namespace="reconcilekit", registry=None, **buckets
        )
        self._verb = "observe" if family.type is Histogram else "inc"
        self._lock = threading.Lock()
        self._values: dict[str, set[str]] = {label: set() for label in self._labels}
        self._series: dict[tuple[str, ...], Any] = {} if self._labels else {(): self.collector}

    def record(self, value: float, labels: Mapping[str, str]) -> None:
        given = tuple(labels.get(label, "") for label in self._labels)
        getattr(self._series.get(given) or self._admit(given), self._verb)(value)

    def _admit(self, given: tuple[str, ...]) -> Any:
        """The first values keep their place for good, so a gauge's steps always reach the same series."""
        with self._lock:
            key = tuple(map(self._capped, self._labels, given))
            if key not in self._series and len(self._series) >= _SERIES_OF_A_METRIC:
                key = (_OVERFLOW,) * len(key)
            if key not in self._series:
                self._series[key] = self.collector.labels(*key)
            return self._series[key]

    def _capped(self, label: str, value: str) -> str:
        known, value = self._values[label], clip(inert(clip(str(value), _LONGEST_VALUE)), _LONGEST_VALUE)
        if len(known) < _VALUES_OF_A_LABEL:
            known.add(value)
        return value if value in known else _OVERFLOW


class Metrics:
    """Measures the whole process into a registry, until closed. `reconcilekit.run` serves it, or you do.

    Make it before any Reconciler or pool, or the gauges miss what those hold already. A label keeps its
    first 50 values and a metric its first 250 series; the rest is counted under "other".
    """

    def __init__(self, registry: CollectorRegistry = REGISTRY) -> None:
        self._registry = registry
        self._metrics: dict[str, _Metric] = {}
        for name, family in _FAMILIES.items():
            metric = _Metric(name, family)
            try:
                registry.register(metric.collector)
            except ValueError:
                self.close()
                raise InputError(f"registry: it has reconcilekit_{name} already") from None
            self._metrics[name] = metric
        _telemetry.add_observer(self._observe)
        _open.append(self)

    def close(self) -> None:
        """Stop measuring, and remove the metrics from the registry."""
        _telemetry.remove_observer(self._observe)
        if self in _open:
            _open.remove(self)
        metrics, self._metrics = self._metrics, {}
        for metric in metrics.values():
            self._registry.unregister(metric.collector)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _observe(self, name: str, value: float, labels: Mapping[str, str]) -> None:
        if (metric := self._metrics.get(name)) is not None:
            metric.record(value, labels)


_open: list[Metrics] = []


@contextmanager
def _exposed() -> Iterator[Callable[[str], tuple[str, bytes]]]:
    """For `run`: a function from an Accept header to a content type and a page. The user's Metrics comes first."""
    with nullcontext(_open[-1]) if _open else Metrics() as metrics:

        def page(accept: str) -> tuple[str, bytes]:
            encode, content_type = choose_encoder(accept)
            return content_type, encode(metrics._registry)

        yield page
