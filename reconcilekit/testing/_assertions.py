"""The assertions that a reconcile function comes to rest, and that a mutator leaves its own work alone."""

import asyncio
import inspect
import re
import secrets
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from reconcilekit._api.client import Api
from reconcilekit._auth.credentials import Credentials
from reconcilekit._diff.changes import diff
from reconcilekit._objects.errors import ApiError, InputError, ReconcileKitError
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.plain import clone
from reconcilekit._objects.reading import as_list
from reconcilekit._objects.text import inert
from reconcilekit._reconciler.reconciler import Reconciler
from reconcilekit.admission._review import admitted
from reconcilekit.testing._control_plane import ControlPlane, Request

_A_CLOCK_TICK = 1.05  # so that a timestamp in whole seconds shows
_LINES_SHOWN = 60
_Snapshot = dict[tuple[str, str], Obj]


class NotSettledError(ReconcileKitError, AssertionError):
    """A reconcile function kept writing."""


def assert_settles(
    plane: ControlPlane,
    function: Callable[[Any], Any],
    *,
    owner: Any = None,
    manager: str = "assert-settles",
    passes: int = 4,
) -> None:
    """Fail, naming the fields, unless `function` stops writing within `passes` calls. It may be async.

    With `owner`, an object that exists, `function(owner)` returns the desired children, and each pass
    reconciles them as a newly started operator named `manager` would. Without, `function(credentials)` does
    its own writing, with any client. The server's audit log is the judge, so a write that changes nothing
    counts too. What was written stays in the cluster.
    """
    __tracebackhide__ = True
    if passes < 2:
        raise InputError("passes: must be at least 2, since the first one creates")
    user = f"settles-{secrets.token_hex(4)}"
    credentials, audit = Credentials.from_kubeconfig(plane.kubeconfig_for(user)), plane.audit(user)
    collections: set[str] = set()
    plans: list[str] = []

    def one_pass() -> list[Request]:
        audit.reset()
        if owner is None:
            _finished(function(credentials))
        else:
            with Reconciler(credentials, manager=manager, cache=False) as reconciler:
                result = reconciler.reconcile(_finished(function(owner)), owner=owner, prune=True)
            plans[:] = str(result.plan).splitlines()
        writes = [write for write in audit.writes if not write.resource.endswith("reviews")]
        collections.update(map(_collection, writes))
        return writes

    with closing(Api(plane.credentials)) as api:
        for _ in range(passes):
            before = _snapshot(api, collections)
            if not (writes := one_pass()):
                time.sleep(_A_CLOCK_TICK)
                if not (writes := one_pass()):
                    return
        lines = plans or list(_explain(writes, before, _snapshot(api, collections)))
    more = [f"and {len(lines) - _LINES_SHOWN} more lines"] if len(lines) > _LINES_SHOWN else []
    headline = (
        f"{getattr(function, '__name__', 'it')} does not settle. After {passes} passes it still writes:"
    )
    raise NotSettledError("\n  ".join([headline, *lines[:_LINES_SHOWN], *more]))


def _finished(returned: Any) -> Any:
    async def finish() -> Any:
        return [item async for item in returned] if inspect.isasyncgen(returned) else await returned

    if not (inspect.isawaitable(returned) or inspect.isasyncgen(returned)):
        return returned
    with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
        return thread.submit(asyncio.run, finish()).result()


def _collection(write: Request) -> str:
    found = re.match(r"(/api/[^/]+|/apis/[^/]+/[^/]+)(/namespaces/[^/?]+(?=/))?", write.uri)
    if found is None:
        return ""
    return f"{found[1] if write.resource == 'namespaces' else found[0]}/{write.resource}"


def _snapshot(api: Api, collections: set[str]) -> _Snapshot:
    found: _Snapshot = {}
    for path in filter(None, collections):
        try:
            listed = api.request("GET", path)
        except ApiError:  # what cannot be listed is reported without its fields
            continue
        for item in listed.get("items") or ():
            for noise in ("managedFields", "resourceVersion", "generation"):
                item["metadata"].pop(noise, None)
            # The kind is what makes a diff hide a Secret's values.
            found[path, item["metadata"]["name"]] = item | {"kind": listed["kind"].removesuffix("List")}
    return found


def _explain(writes: list[Request], before: _Snapshot, after: _Snapshot) -> Iterator[str]:
    for write in writes:
        key = (_collection(write), write.name)
        resource = "/".join(filter(None, (write.resource, write.subresource)))
        yield inert(f"{write.verb} {resource} {'/'.join(filter(None, (write.namespace, write.name)))}")
        if key in before and key in after:
            changes = str(diff(before[key], after[key])) or "it changed nothing: compare before you write"
            yield from (f"    {line}" for line in changes.splitlines())


_REPEATS = 5  # a random order may come out the same once


class NotIdempotentError(ReconcileKitError, AssertionError):
    """A mutator changed an object that it had already changed."""


def assert_idempotent(mutator: Callable[[Any], Any], objects: Any, *, pause: float = 1.0) -> None:
    """Fail, naming the fields, if `mutator` changes its own output: the server shows it that on every update.

    It gets a copy of each object, and returns the changed object or edits the copy in place. `pause` is
    waited once, after the first round, so that a timestamp in whole seconds shows.
    """
    __tracebackhide__ = True
    outputs = [_run(mutator, admitted(obj)) for obj in as_list(objects)]
    if not outputs:
        raise InputError("objects: give at least one object to try the mutator on")
    time.sleep(max(pause, 0))
    for position, output in enumerate(outputs, 1):
        for _ in range(_REPEATS):
            if changes := diff(output, _run(mutator, output)):
                name = dig(output, "metadata", "name") or f"(object {position})"
                subject = inert(f"{output.get('kind', '')} {name}".strip())
                raise NotIdempotentError(f"The mutator changed its own output for {subject}:\n{changes}")


def _run(mutator: Callable[[Obj], Any], obj: Obj) -> Obj:
    copy = clone(obj)
    returned = mutator(copy)
    output = admitted(copy if returned is None else returned, "the mutator's result")
    if output.get("kind") != obj.get("kind"):
        raise InputError("the mutator's result: must be the whole changed object, not a patch or a reply")
    return output
