"""What a Controller reads and makes, as far as the samples show."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from reconcilekit._controller.context import Wait
from reconcilekit._controller.controller import Runtime
from reconcilekit._controller.finalizer import finalizer_of
from reconcilekit._controller.functions import Functions, described
from reconcilekit._http.guards import forbid_requests
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ObjectRef, group_of, ref_of
from reconcilekit._objects.paths import Children, Obj
from reconcilekit._objects.plain import clone
from reconcilekit._plan.effect import Effect
from reconcilekit.testing._render import LONG_AGO, Read, Rendered, World, call_anywhere

_MOST_ROUNDS = 100
_OWN_REQUEST = "it sends a request of its own"


@dataclass(slots=True)
class Usage:
    """Of one Controller, for one sample."""

    runtime: Runtime
    owner: ObjectRef
    children: dict[ObjectRef, Obj] = field(default_factory=dict)  # those of `finalize` too
    effects: list[Effect] = field(default_factory=list)
    reads: set[Read] = field(default_factory=set)
    is_cut_short: bool = False  # by a request that the function sent itself


def go_offline() -> None:
    """For the rest of the process. A Wait ends the function, and keeps what it has yielded so far."""

    def refuse(method: str, target: str) -> None:
        raise Wait(_OWN_REQUEST)

    forbid_requests(refuse)


def usages(runtimes: Sequence[Runtime], samples: list[Obj], namespace: str) -> list[Usage]:
    """`namespace` is the operator's. One Controller's children count as samples for the others."""
    found: dict[Runtime, list[Usage]] = {}
    for _ in runtimes:
        made = [child for each in found.values() for usage in each for child in usage.children.values()]
        for runtime in (each for each in runtimes if not found.get(each)):
            given = [*made, *samples]
            found[runtime] = [
                _usage(runtime, each, given, namespace) for each in given if _serves(runtime, each)
            ]
    for runtime in (each for each in runtimes if not found[each]):
        api_version, kind = runtime.type
        picked = " that its Controller picks" if runtime.namespace or runtime.selector.text else ""
        raise InputError(f"the samples hold no {kind} of {api_version}{picked}. Add one to a file under -f")
    return [usage for runtime in runtimes for usage in found[runtime]]


def _serves(runtime: Runtime, obj: Obj) -> bool:
    ref, (api_version, kind) = ref_of(obj), runtime.type
    return (
        ref[:2] == (group_of(api_version), kind)
        and (not runtime.namespace or ref.namespace in ("", runtime.namespace))
        and runtime.selector.matches(obj["metadata"].get("labels") or {})
    )


def _usage(runtime: Runtime, sample: Obj, given: list[Obj], namespace: str) -> Usage:
    settings = replace(runtime.functions.settings, bridge=call_anywhere)
    functions, ref = Functions(runtime.functions.children, settings), ref_of(sample)
    world = World(given, ref.namespace or runtime.namespace or "default")
    if not world.is_namespaced(*ref[:2]):  # then the loop's default is the operator's own namespace
        world = World(given, namespace)
    owner = world.add_owner(clone(sample), functions.model)
    usage = Usage(runtime, ref_of(owner), reads=world.reads)
    _render_to_the_end(usage, world, functions, functions.children, owner)
    if settings.finalize is not None:
        finalizers = [*owner["metadata"].get("finalizers", ()), finalizer_of(runtime.reconciler.manager)]
        owner["metadata"] |= {"deletionTimestamp": LONG_AGO, "finalizers": finalizers}
        _render_to_the_end(usage, world, functions, settings.finalize, owner)
    return usage


def _render_to_the_end(
    usage: Usage, world: World, functions: Functions, function: Children, owner: Obj
) -> None:
    """As in the loop, a call sees the children and the status of the call before it."""
    place = f"{getattr(function, '__name__', 'the function')}, for the sample {usage.owner},"
    for _ in range(_MOST_ROUNDS):
        try:
            rendered = world.render(functions, function, owner)
        except Exception as error:
            raise InputError(f"{place} fails: {described(error)}") from None
        if not _take_in(rendered, usage, world, owner):
            break
    else:
        raise InputError(
            f"{place} yields a new child in each of {_MOST_ROUNDS} calls. Give each a steady name"
        )
    if rendered.wait is not None and rendered.wait.message != _OWN_REQUEST:
        raise InputError(
            f"{place} still waits: {described(InputError(rendered.wait.message))}. "
            "Add what it waits for to the samples. A child may stand there too, with its status"
        )
    usage.is_cut_short |= rendered.wait is not None


def _take_in(rendered: Rendered, usage: Usage, world: World, owner: Obj) -> bool:
    """Whether the call stated anything new. A sample of a child is kept, since it may have a status."""
    usage.effects += rendered.effects
    status: dict[str, Any] = owner.get("status") or {}
    fields = {name: value for name, value in rendered.status.items() if value is not None}
    is_new = not fields.keys() <= status.keys()
    if fields:
        owner["status"] = status | fields
    for child in rendered.children:
        ref = world.place(ref_of(child))
        usage.children[ref] = child | {"metadata": child["metadata"] | {"namespace": ref.namespace}}
        if ref not in world.objects:
            world.add(clone(child))
            is_new = True
    return is_new
