"""Calling an operator's function with no server, on objects that the caller gives."""

import asyncio
import base64
import inspect
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from reconcilekit._auth.credentials import Credentials
from reconcilekit._controller.conditions import Condition, checked_conditions
from reconcilekit._controller.context import Context, Wait
from reconcilekit._controller.functions import Functions, checked_status
from reconcilekit._controller.options import Settings, check_function
from reconcilekit._kinds import normalise
from reconcilekit._kinds.table import BUILT_IN_KINDS, CRD, NAMESPACE, SECRET
from reconcilekit._models.model import Model
from reconcilekit._models.storing import fill_defaults
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ObjectRef, group_of, is_going, ref_of
from reconcilekit._objects.paths import Children, Obj, dig, maps_in
from reconcilekit._objects.pickling import pickled_by_public_name
from reconcilekit._objects.plain import clone
from reconcilekit._objects.reading import CLUSTER_SCOPED, Source, read_object, repeated, sources
from reconcilekit._objects.selectors import Selector
from reconcilekit._plan.effect import Effect
from reconcilekit._sets.desired import Desired
from reconcilekit._sets.policy import read_policy, without_own_mark
from reconcilekit.aio._bridge import EventLoop, call_sync_or_async

LONG_AGO = "2000-01-01T00:00:00Z"


@pickled_by_public_name
@dataclass(frozen=True, slots=True)
class Rendered:
    """What one call of a function stated.

    children: dicts, as yielded and in that order.
    effects: none of them has run.
    status, conditions: those of the Context.
    wait: the Wait that ended the call, or None.
    """

    children: list[dict[str, Any]]
    effects: list[Effect]
    status: dict[str, Any]
    conditions: list[Condition]
    wait: Wait | None


def render(function: Children, owner: Any, *, given: Iterable[Any] = (), spec: Any = None) -> Rendered:
    """Call an operator's function, sync or async, once. It needs no server, no credentials and no extra.

    given: the objects that the function's Context finds.
    spec: as for a Controller. An invalid spec raises InputError.

    The owner and `given` get what the server would give them: a namespace, a UID, a Secret's `data`, and the defaults
    of the model, or of a CRD in `given`. Other defaults of built-in kinds are not filled in. What the function raises
    is not caught. To render `finalize`, give the owner a `deletionTimestamp`.
    """
    check_function("function", function)
    owner = read_object(owner, "owner")
    settings = Settings(spec=spec, bridge=call_anywhere)
    if is_going(owner):
        functions = Functions(lambda _: [], replace(settings, finalize=function))
    else:
        functions = Functions(function, settings)
    world = World(given, ref_of(owner).namespace or "default")
    return world.render(functions, function, world.add_owner(owner, functions.model))


class Read(NamedTuple):
    """`namespace` is "" for all of them, and `name` for a list."""

    api_version: str
    kind: str
    namespace: str
    name: str


class World:
    """Objects as a server would hold them. A Context reads them as it would a cluster's."""

    def __init__(self, given: Iterable[Any], namespace: str) -> None:
        self.namespace = namespace  # for what names none
        self.reads: set[Read] = set()
        self.revisit: float | None = None
        self.objects: dict[ObjectRef, Obj] = {}
        self._definitions: dict[tuple[str, str], Obj] = {}
        for source in sorted(sources(given), key=lambda source: source.ref()[:2] != CRD):
            with source:
                self.add(source.copy())

    def is_namespaced(self, group: str, kind: str) -> bool:
        scope = dig(self._definitions.get((group, kind)), "scope")
        return (group, kind) not in CLUSTER_SCOPED and scope != "Cluster"

    def place(self, ref: ObjectRef) -> ObjectRef:
        namespace = ref.namespace or self.namespace
        return ref._replace(namespace=namespace if self.is_namespaced(*ref[:2]) else "")

    def add(self, obj: Obj) -> Obj:
        """It takes the object over, and changes it in place."""
        ref, metadata = self.place(ref_of(obj)), obj["metadata"]
        if BUILT_IN_KINDS.of(*ref[:2]).built_in:
            normalise.drop_nulls(obj, (), built_in=True)
        normalise.drop_nulls(metadata, (), built_in=True)
        normalise.tidy_metadata(obj, ())
        metadata.pop("managedFields", None)
        metadata.pop("namespace", None)
        metadata |= {"namespace": ref.namespace} if ref.namespace else {}
        uid = str(uuid.uuid5(uuid.NAMESPACE_URL, "/".join(ref)))  # the same in every run
        assigned = {"uid": uid, "resourceVersion": "1", "generation": 1, "creationTimestamp": LONG_AGO}
        metadata |= assigned | metadata
        if ref[:2] == SECRET:
            _store_secret(obj)
        elif ref[:2] == NAMESPACE:
            metadata.setdefault("labels", {})["kubernetes.io/metadata.name"] = ref.name
        elif ref[:2] == CRD:
            spec = obj.get("spec", {})
            self._definitions[dig(spec, "group"), dig(spec, "names", "kind")] = spec
        for version in maps_in(dig(self._definitions.get(ref[:2]), "versions")):
            if obj["apiVersion"] == f"{ref.group}/{version.get('name')}":
                fill_defaults(obj, dig(version, "schema", "openAPIV3Schema") or {})
        self.objects[ref] = obj
        return obj

    @property
    def credentials(self) -> Credentials:
        """For a name that is reserved never to resolve, so that a unit test reaches no cluster."""
        context = {"name": "render", "context": {"cluster": "render"}}
        cluster = {"name": "render", "cluster": {"server": "https://render.invalid"}}
        return Credentials.from_kubeconfig(
            {"current-context": "render", "contexts": [context], "clusters": [cluster]}
        )

    def add_owner(self, owner: Obj, model: Model | None) -> Obj:
        ref = ref_of(self.add(owner))
        if model and ref[:2] not in self._definitions and not BUILT_IN_KINDS.of(*ref[:2]).built_in:
            with suppress(InputError):  # a model that no CRD can express still validates
                fill_defaults(owner.get("spec"), model.schema)
        return owner

    def query(
        self, api_version: str, kind: str, namespace: str | None, name: str = "", selector: str = ""
    ) -> list[Obj]:
        wanted = self.place(ObjectRef(group_of(api_version), kind, namespace or "", name))
        where, picks = "" if wanted.namespace == "*" else wanted.namespace, Selector(selector).matches
        self.reads.add(Read(api_version, kind, where, name))
        return [
            clone(obj)
            for ref, obj in sorted(self.objects.items())
            if ref[:2] == wanted[:2] and where in ("", ref.namespace) and name in ("", ref.name)
            if picks(obj["metadata"].get("labels") or {})
        ]

    def render(self, functions: Functions, function: Children, owner: Obj) -> Rendered:
        context: Context[Any] = Context(self)
        if asyncio._get_running_loop() is None:
            stated, wait = functions.call(function, owner, context)
        else:  # as in an async test, where the Context would hand a sync function awaitables
            with ThreadPoolExecutor(1) as thread:
                called = thread.submit(copy_context().run, functions.call, function, owner, context)
                stated, wait = called.result()
        conditions, status = checked_status(context.status, "ctx.status")
        conditions += checked_conditions(context.conditions, "ctx.conditions")
        children = self._checked([each for each in stated if not isinstance(each, Effect)], owner)
        effects = [each for each in stated if isinstance(each, Effect)]
        return Rendered(children, effects, status, conditions, wait)

    def _checked(self, children: list[Any], owner: Obj) -> list[Obj]:
        """It raises for what the loop would refuse before asking the server."""
        seen: dict[ObjectRef, Source] = {}
        for source in sources(children):
            Desired(source, BUILT_IN_KINDS, owner_annotations=owner["metadata"].get("annotations"))
            if seen.setdefault(ref := self.place(source.ref()), source) is not source:
                raise repeated(ref, seen[ref], source)
        return [without_own_mark(source.copy()) for source in seen.values()]


def call_anywhere(function: Callable[..., Any], *arguments: Any) -> Any:
    """Only an async function pays for an event loop."""
    returned = function(*arguments)
    if not (inspect.isawaitable(returned) or inspect.isasyncgen(returned)):
        return returned
    with closing(EventLoop()) as event_loop:
        return call_sync_or_async(event_loop.loop, lambda: returned)


def _store_secret(secret: Obj) -> None:
    normalise.secret(secret)
    secret.setdefault("type", "Opaque")
    policy = read_policy(secret)
    placeholder = base64.b64encode(b"x" * policy.generate_length).decode()
    for key in policy.generate:
        secret.setdefault("data", {}).setdefault(key, placeholder)
