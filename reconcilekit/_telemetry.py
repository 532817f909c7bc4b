"""Log events and measurements. The application configures where they go; we never do."""

import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

from reconcilekit._objects.hiding import scrub

Level = Literal["debug", "info", "warning", "error"]
Observer = Callable[[str, float, Mapping[str, str]], None]

_NAME = "reconcilekit"
_LEVELS = logging.getLevelNamesMapping()
_standard = logging.getLogger(_NAME)
_context: ContextVar[dict[str, Any] | None] = ContextVar("reconcilekit_log_context", default=None)
_observers: tuple[Observer, ...] = ()


def log(level: Level, event: str, **context: Any) -> None:
    """Emit a structlog event.

    Unconfigured structlog prints every level to stdout, so until the application configures it,
    events go through the standard `logging` module instead.
    """
    loaded = sys.modules.get("structlog")
    configured = hasattr(loaded, "is_configured") and loaded is not None and loaded.is_configured()
    if not configured and not _standard.isEnabledFor(_LEVELS[level.upper()]):
        return
    import structlog  # slow to import, and most commands log nothing

    if configured:
        logger = structlog.get_logger(_NAME)
    else:
        renderer = structlog.processors.KeyValueRenderer(key_order=["event"])
        logger = structlog.wrap_logger(_standard, [structlog.contextvars.merge_contextvars, renderer])
    context |= {key: scrub(context[key]) for key in ("error", "detail", "stack") if key in context}
    getattr(logger, level)(event, **{**(_context.get() or {}), **context})


@contextmanager
def bound(**context: Any) -> Iterator[None]:
    """Add context to our own events inside the block, without importing structlog for it."""
    token = _context.set({**(_context.get() or {}), **context})
    try:
        yield
    finally:
        _context.reset(token)


def measure(name: str, value: float = 1, **labels: str) -> None:
    """Report a count, a duration or a gauge's step. Label values must come from a bounded set."""
    for observer in _observers:
        observer(name, value, labels)


def add_observer(observer: Observer) -> None:
    global _observers
    _observers = (*_observers, observer)


def remove_observer(observer: Observer) -> None:
    global _observers
    _observers = tuple(other for other in _observers if other != observer)
