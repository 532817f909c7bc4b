"""What an operator's function gets beside its owner, and how it says that it must wait."""

import math
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Protocol

import orjson

from reconcilekit._api.errors import is_not_found
from reconcilekit._auth.credentials import Credentials
from reconcilekit._controller.conditions import Condition, check_reason
from reconcilekit._controller.reads import Query, Reading
from reconcilekit._kinds.table import SECRET
from reconcilekit._models.model import Model
from reconcilekit._models.secrets import secrets_in
from reconcilekit._objects.errors import ApiError, ClosedError, InputError
from reconcilekit._objects.hiding import Secrets, Source, conceal
from reconcilekit._objects.identity import ObjectRef, check_name, check_text, is_going, ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.plain import clone
from reconcilekit._objects.selectors import Selector
from reconcilekit._reconciler.engine import Engine
from reconcilekit._rollout.config_reads import Key, Stamp, is_config, stamps_of
from reconcilekit._waiting import pause

# The default makes a plain `Context` a complete annotation. Python's own TypeVar has defaults from 3.13 on.
if TYPE_CHECKING:
    from typing_extensions import TypeVar

    _Spec = TypeVar("_Spec", default=Any, covariant=True)
else:
    from typing import TypeVar

    _Spec = TypeVar("_Spec", covariant=True)

_UNREAD = object()


class Wait(Exception):
    """Raise it from a function that cannot go on yet. That is no failure.

    What was yielded before is applied, nothing is deleted, and Ready is false with this message. The function is
    called again when something that it read changes, or `after` that many seconds. `reason` is the one
    CamelCase word that the Ready condition gives.
    """

    def __init__(self, message: str, after: float | None = None, *, reason: str = "Waiting") -> None:
        if not isinstance(message, str):
            raise InputError(f"message: must be text, not {type(message).__name__}")
        check_reason(reason)
        if reason == "Ready":
            raise InputError('reason: may not be "Ready", which says that nothing is waited for')
        super().__init__(message)
        self.reason = reason
        self.message, self.after = message, None if after is None else checked_seconds("after", after)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self.after), {"reason": self.reason}


def checked_seconds(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise InputError(f"{name}: must be a positive number of seconds")
    return value


class Readable(Protocol):
    """What is behind a Context: a cluster, or the objects that were given to `render`."""

    revisit: float | None

    @property
    def credentials(self) -> Credentials: ...

    def query(
        self, api_version: str, kind: str, namespace: str | None, name: str = "", selector: str = ""
    ) -> list[Obj]: ...


class Inputs:
    """What the functions read during one visit."""

    def __init__(self, engine: Engine, reads: Reading, owner: Obj, *, afresh: bool = False) -> None:
        self._afresh = afresh
        self._engine, self._reads, self._owner = engine, reads, ref_of(owner)
        self.queries: set[Query] = set()
        self.digests: dict[Query, int] = {}  # of what each found
        self.secrets = Secrets(owner)
        self.secrets_found: dict[Query, Source] = {}
        self.config: dict[Query, dict[Key, Stamp]] = {}  # what was found of Secrets and ConfigMaps
        self._owner_uid = owner["metadata"].get("uid", "")
        self.origin, self.changed_at, self.are_watched = 0, 0.0, True
        self.revisit: float | None = None
        self.is_open = True

    @property
    def credentials(self) -> Credentials:
        return self._engine.api.credentials

    def query(
        self, api_version: str, kind: str, namespace: str | None, name: str = "", selector: str = ""
    ) -> list[Obj]:
        pause()
        if not self.is_open:
            raise ClosedError("This Context belongs to a call that has ended.")
        resource = self._engine.discovery.require(api_version, kind)
        namespace = namespace or self._owner.namespace or self._engine.api.credentials.namespace
        query = Query(resource, namespace if resource.namespaced and namespace != "*" else "", name, selector)
        self.queries.add(query)
        try:
            answer = self._reads.read(self._owner, query, afresh=self._afresh)
        except ApiError as error:
            if is_not_found(error):
                self._engine.discovery.forget(resource)  # its CRD may be gone
            raise
        self.origin = max(self.origin, answer.origin)
        self.changed_at = max(self.changed_at, answer.changed_at)
        self.digests[query] = hash(answer.objects)
        self.are_watched &= answer.is_watched
        self.secrets.add(answer.secrets)
        found: list[Obj] = orjson.loads(answer.objects)
        if found and (resource.group, resource.kind) == SECRET:
            self.secrets_found[query] = answer.secrets
        if is_config(resource):
            self.config[query] = stamps_of(found, self._owner_uid)
        return found


class Context(Generic[_Spec]):
    """What an operator's function reads other objects through, and states its status in.

    A function gets one if it has a second required parameter. It is valid for that one call.

    `get`, `require` and `list` are cached, and the function is called again when their answer changes. They return
    private copies, and raise if the read fails or is forbidden. Their `namespace` defaults to the owner's. In an async
    function, await them.

    status: a dict of fields for the owner's status. A value of None removes the field.
    conditions: a list of further conditions, each a Condition or a dict.

    Both are written even if the function then raises Wait or fails.
    """

    def __init__(self, inputs: Readable) -> None:
        self._inputs = inputs
        self._owner: Obj = {}
        self._model: Model | None = None
        self._spec: Any = _UNREAD
        self.status: dict[str, Any] = {}
        self.conditions: list[Condition | Mapping[str, Any]] = []

    @property
    def spec(self) -> _Spec:
        """The owner's spec, as the type given as `spec=`, or else as a dict. `Context[Spec]` tells a type checker.

        An owner whose spec is invalid never reaches the function. In `finalize`, reading this raises InputError.
        """
        if self._spec is _UNREAD:
            owner, model = self._owner, self._model
            self._spec = model.read(owner) if model else clone(owner.get("spec") or {})
        spec: _Spec = self._spec
        return spec

    @property
    def credentials(self) -> Credentials:
        """The Controller's credentials. A client that you build from them follows a preview's `--context` too."""
        return self._inputs.credentials

    def get(self, api_version: str, kind: str, name: str, *, namespace: str | None = None) -> Any:
        """An object as a dict, or None if there is none."""
        return _run(self._getter(api_version, kind, name, namespace))

    def require(self, api_version: str, kind: str, name: str, *, namespace: str | None = None) -> Any:
        """An object as a dict. It raises Wait while there is none."""
        get = self._getter(api_version, kind, name, namespace)

        def require() -> Obj:
            if (found := get()) is None:
                raise Wait(f"{ObjectRef('', kind, namespace or '', name)} does not exist")
            return found

        return _run(require)

    def list(
        self,
        api_version: str,
        kind: str,
        *,
        namespace: str | None = None,
        selector: str | Mapping[str, str] | None = None,
    ) -> Any:
        """What a label selector picks, as dicts, sorted by namespace and name. `namespace="*"` spans them all."""
        _check_query(api_version, kind, namespace)
        try:
            if not isinstance(selector, str | Mapping | None):
                raise InputError(f"expected text or a map of labels, not {type(selector).__name__}")
            text = Selector(selector).text
        except InputError as error:
            raise InputError(f"selector: {error}") from None
        return _run(lambda: self._inputs.query(api_version, kind, namespace, selector=text))

    def revisit(self, seconds: float) -> None:
        """Call the function again after `seconds`, to poll for what no watch sees. The shortest time wins."""
        self._inputs.revisit = min(checked_seconds("seconds", seconds), self._inputs.revisit or math.inf)

    def _getter(
        self, api_version: str, kind: str, name: str, namespace: str | None
    ) -> Callable[[], Obj | None]:
        _check_query(api_version, kind, namespace)
        check_name("name", name)
        if namespace == "*":
            raise InputError('namespace: "*" is for list, which can return many')
        return lambda: next(iter(self._inputs.query(api_version, kind, namespace, name)), None)


def give_spec(context: Context, owner: Obj, model: Model | None) -> None:
    """It raises for an invalid spec, unless the owner is being deleted: that must stay possible."""
    context._owner, context._model, context._spec = owner, model, _UNREAD
    if model:
        with suppress(Exception) if is_going(owner) else nullcontext():
            context._spec = model.read(owner)
            conceal(partial(secrets_in, context._spec))


def _check_query(api_version: str, kind: str, namespace: str | None) -> None:
    check_text("api_version", api_version)
    check_text("kind", kind)
    if namespace is not None:
        check_name("namespace", namespace)


def _run(read: Callable[[], Any]) -> Any:
    """The result; or on an event loop, which a request must not block, an awaitable of it."""
    asyncio = sys.modules.get("asyncio")  # slow to import, and without it no loop runs
    return asyncio.to_thread(read) if asyncio and asyncio._get_running_loop() else read()
