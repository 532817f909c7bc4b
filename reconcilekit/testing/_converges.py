"""The assertion that an operator ends in the same children, whichever way it gets there."""

import inspect
import itertools
import os
import pickle
import secrets
import subprocess
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import orjson

from reconcilekit._auth.credentials import Credentials, in_namespace
from reconcilekit._controller.conditions import AssessedError
from reconcilekit._controller.finalizer import finalizers_on
from reconcilekit._controller.functions import Functions, described
from reconcilekit._controller.loading import import_file, load_safely
from reconcilekit._controller.options import LoopOptions, Settings, check_function, read_options
from reconcilekit._diff.changes import diff
from reconcilekit._diff.managed_fields import FieldOwners
from reconcilekit._kinds.normalise import SERVER_ANNOTATIONS
from reconcilekit._kinds.table import BUILT_IN_KINDS, CRD, KindRule
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import ABSENT, Children, Obj, lookup, parse_path, remove
from reconcilekit._objects.plain import canonical
from reconcilekit._objects.reading import Source, as_list, read_object, sources
from reconcilekit._ownership.verdict import content_of
from reconcilekit._plan.plan import Result
from reconcilekit._reconciler.reconciler import Reconciler, engine_of
from reconcilekit._rollout.options import Rollout
from reconcilekit._sets import marks
from reconcilekit._sets.desired import Desired, identity_of
from reconcilekit._sets.lifetimes import FINALIZE, needed_by
from reconcilekit._sets.marks import annotation
from reconcilekit._sets.members import generated_keys
from reconcilekit._sets.policy import REVISION_ANNOTATION, REVISION_NUMBER_ANNOTATION, is_kept
from reconcilekit._waiting import map_parallel
from reconcilekit.aio._bridge import EventLoop, call_sync_or_async
from reconcilekit.testing._control_plane import ControlPlane
from reconcilekit.testing._operator import StepFailed
from reconcilekit.testing._rehearsal import Rehearsal, desired_by

_Children = dict[ObjectRef, Obj]
_A_LONG_TIME = 401 * 86400 + 7 * 3600 + 11 * 60 + 13  # so that every part of a date differs
_HASH_SEEDS = ("1", "2", "3", "4", "5", "6")
_LINES_SHOWN = 40
# What the server chooses anew for each object.
_ALLOCATED = [
    *(("spec", name) for name in ("clusterIP", "clusterIPs", "healthCheckNodePort")),
    parse_path("spec.ports[*].nodePort"),
    *(
        ("metadata", "annotations", name)
        for name in (*marks.ANNOTATIONS, *SERVER_ANNOTATIONS, REVISION_NUMBER_ANNOTATION)
    ),
    *(("metadata", name) for name in ("uid", "creationTimestamp")),
]


def assert_converges(
    plane: ControlPlane,
    function: Children,
    versions: Iterable[Any],
    *,
    given: Iterable[Any] = (),
    reverse: bool = True,
    rules: Iterable[KindRule] = (),
    kubelet: bool = False,
    **options: Unpack[LoopOptions],
) -> None:
    """Fail, naming the versions, the step, the object and the field, unless an operator converges.

    `function` and `options` are a Controller's, and `rules` its Reconciler's. `versions` are of one owner, and `given`
    are the objects that it needs, such as its CRD and what the function reads. Each version must become Ready. Going
    through them in order, and with `reverse` back again, must end each step in the children of a fresh install, also
    if the operator is stopped at any write, or before or after any effect. No effect may raise. The children may
    depend on neither the time nor the hash seed. Deleting the owner must leave only what is kept.

    Without `kubelet`, every child counts as ready. With it, the plane's controllers make pods and claims, a stand-in
    Kubelet runs them, and readiness is real.
    """
    __tracebackhide__ = True
    owners, needed = [read_object(each, "versions") for each in as_list(versions)], as_list(given)
    refs = [ref_of(each) for each in owners]
    if len({ref._replace(namespace=ref.namespace or refs[0].namespace) for ref in refs}) != 1:
        raise InputError(
            "versions: expected one or more versions of one owner, with the same kind, namespace and name"
        )
    check_function("function", function)
    if not isinstance(kubelet, bool):
        raise InputError(f"kubelet: expected True or False, not {type(kubelet).__name__}")
    namespace = ref_of(owners[0]).namespace or f"converges-{secrets.token_hex(4)}"
    with closing(EventLoop()) as event_loop:
        # The Events of so many restarts would tell nothing, and a rollout's soak or window would only hold us up.
        settings, bridge = read_options(options), partial(call_sync_or_async, event_loop.loop)
        rollout = settings.rollout and Rollout()
        settings = replace(settings, events=False, workers=1, rollout=rollout, bridge=bridge)
        functions, rules = Functions(function, settings), list(rules)
        with closing(Rehearsal(plane, functions, rules, namespace, kubelet=kubelet)) as rehearsal:
            ordered = sorted(sources(needed), key=lambda source: BUILT_IN_KINDS.position(source.ref()))
            for source in (each for each in ordered if each.ref()[:2] == CRD):
                rehearsal.put(source.copy())
            rehearsal.make_home(owners[0])
            for source in (each for each in ordered if each.ref()[:2] != CRD):
                rehearsal.put(source.copy())
            rehearsal.require_absent(owners[0])
            try:
                _Checks(plane, rehearsal, functions, owners).run(reverse)
            finally:
                rehearsal.wipe()


class _Checks:
    def __init__(
        self, plane: ControlPlane, rehearsal: Rehearsal, functions: Functions, owners: list[Obj]
    ) -> None:
        self._plane, self._rehearsal, self._functions, self._owners = plane, rehearsal, functions, owners
        self._fresh: list[_Children] = []
        self._live: list[Obj] = []  # each version, as the server stored it

    def run(self, reverse: bool) -> None:
        __tracebackhide__ = True
        rehearsal, forward = self._rehearsal, list(range(len(self._owners)))
        for version in forward:
            with self._step(_moving(None, version)):
                rehearsal.put_owner(self._owners[version])
                self._check_time()  # first, or it would only show as an operator that does not settle
                self._fresh.append(self._children(rehearsal.go(self._owners[version])))
                rehearsal.stop()  # or it would see the clock jump
                self._live.append(self._check_time())
            if version == forward[-1]:
                self._check_hash_seeds()
            with self._step(_moving(version, None)):
                self._finish(None)
            rehearsal.wipe()

        way = [*forward, *(reversed(forward[:-1]) if reverse else ())]
        for done, version in enumerate(way):
            earlier = f", after {', '.join(str(each + 1) for each in way[:done])}" if done > 1 else ""
            with self._step(_moving(way[done - 1] if done else None, version) + earlier):
                self._finish(version)
        with self._step(f"{_moving(way[-1], None)}, after {', '.join(str(each + 1) for each in way)}"):
            self._finish(None)
        rehearsal.wipe()

        for before, after in itertools.pairwise([None, *way, None]):
            self._check_stops(before, after)

    @contextmanager
    def _step(self, name: str) -> Iterator[None]:
        __tracebackhide__ = True
        try:
            yield
        except (StepFailed, AssessedError, InputError) as error:
            said = str(error) if isinstance(error, StepFailed) else described(error)
            lines = said.splitlines()
            more = [f"and {len(lines) - _LINES_SHOWN} more lines"] if len(lines) > _LINES_SHOWN else []
            headline = (
                f"{getattr(self._functions.children, '__name__', 'the function')} does not converge, {name}:"
            )
            raise AssertionError("\n  ".join([headline, *lines[:_LINES_SHOWN], *more])) from None

    def _finish(self, version: int | None) -> None:
        """Go to a version, and compare. A version of None is the owner's deletion."""
        if version is None:
            self._rehearsal.go(None)
            self._check_leftovers()
        else:
            found = self._children(self._rehearsal.go(self._owners[version]))
            _compare(self._fresh[version], found, "a fresh install", "this")

    def _check_stops(self, before: int | None, after: int | None) -> None:
        """An effect counts as a write, so the operator is stopped before it, and then before the write after it."""
        __tracebackhide__ = True
        rehearsal, name = self._rehearsal, _moving(before, after)
        for writes in itertools.count(1 if before is None else 0):
            with self._step(name):
                if before is not None:
                    rehearsal.go(self._owners[before])
                was_stopped = rehearsal.go(None if after is None else self._owners[after], writes) is None
            if was_stopped:
                with self._step(f"{name}, stopped before write {writes + 1} ({rehearsal.stopped_before})"):
                    self._finish(after)
            rehearsal.wipe()
            if not was_stopped:
                return

    def _check_leftovers(self) -> None:
        """The garbage collector may be absent, or slow to learn of a kind. So what it would take counts as gone."""
        rehearsal, protects = self._rehearsal, not self._functions.settings.delete_protected
        if (owner := rehearsal.owner()) is not None and finalizers_on(owner):
            raise StepFailed(f"{ref_of(owner)} is still held by {', '.join(finalizers_on(owner))}")
        left = [
            str(ref)
            for ref, live in rehearsal.members().items()
            if not (is_kept(live) or (protects and rehearsal.kinds.of(*ref[:2]).protected))
            and not needed_by(live) - {FINALIZE}  # a generated value stays with the claims
            and not (live["metadata"].get("ownerReferences") or live["metadata"].get("deletionTimestamp"))
        ]
        if left:
            raise StepFailed(f"these are left behind, and are not kept: {', '.join(left)}")

    def _check_time(self) -> Obj:
        """Returns the owner."""
        import time_machine

        owner = self._rehearsal.owner()
        assert owner is not None
        now = self._rehearsal.desired(owner)
        with time_machine.travel(time.time() + _A_LONG_TIME):
            later = self._rehearsal.desired(owner)
        _compare(now, later, "one call", "a later one", "the children depend on the time, or on chance")
        return owner

    def _check_hash_seeds(self) -> None:
        __tracebackhide__ = True
        function = given = self._functions.children
        while isinstance(function, partial):
            function = function.func
        name = getattr(function, "__name__", "")
        namespace = getattr(inspect.unwrap(function), "__globals__", {})
        if (
            namespace.get(name) is not function
            or namespace.get("__name__") == "__main__"
            or not namespace.get("__file__")
        ):
            _tell_unchecked(f"{name or 'the function'} is not at the top of a module that can be imported")
            return
        # A model goes by its name in the function's module if it has one, since that may have no importable name.
        spec = self._functions.settings.spec
        spec_name = spec and next((key for key, value in namespace.items() if value is spec), None)
        try:
            bound = pickle.dumps((*_bound_arguments(given), None if spec_name else spec)).hex()
        except (pickle.PicklingError, TypeError, AttributeError):
            _tell_unchecked(f"the arguments of {name} cannot be pickled")
            return
        order = {
            "file": namespace["__file__"],
            "name": name,
            "bound": bound,
            "spec": spec_name,
            "path": sys.path,
            "owners": self._live,
            "namespace": self._rehearsal.credentials.namespace,
        }
        environment = os.environ | {"KUBECONFIG": str(self._plane.kubeconfig)}

        def under(seed: str) -> Any:
            command = [sys.executable, "-c", f"import {__name__} as m; m.print_children()"]
            given, env = orjson.dumps(order), environment | {"PYTHONHASHSEED": seed}
            done = subprocess.run(
                command, input=given, env=env, capture_output=True, timeout=120, check=False
            )
            return orjson.loads(done.stdout) if done.returncode == 0 else None

        first, *others = map_parallel(under, _HASH_SEEDS, os.cpu_count() or 1)
        if any(each is None or None in each for each in (first, *others)):
            _tell_unchecked(f"{name} cannot be imported or called in another process")
        for other in filter(None, others if first else ()):
            for version, pair in enumerate(zip(first, other, strict=True)):
                if None in pair:
                    continue
                with self._step(f"in version {version + 1}"):
                    one, another = ({ref_of(obj): obj for obj in objects} for objects in pair)
                    why = "the children depend on the hash seed, as a set's order does"
                    _compare(one, another, "one process", "another", why)

    def _children(self, result: Result | None) -> _Children:
        """Less what is kept, generated, history or left to others."""
        rehearsal, owner = self._rehearsal, self._rehearsal.owner()
        assert result is not None and owner is not None
        desired, found = rehearsal.desired(owner), {}
        for ref, live in rehearsal.members().items():
            is_history = ref not in desired and annotation(live, REVISION_ANNOTATION)
            if ref in result.plan.kept or is_kept(live) or is_history:
                continue
            found[ref] = _comparable(live, desired.get(ref, live), rehearsal, owner)
        return found


def _tell_unchecked(why: str) -> None:
    """It is no fault of the operator's, so it is shown, and not raised, where warnings are errors."""
    caller = sys._getframe(4)
    try:
        warnings.warn(f"{why}, so hash seeds are not checked", stacklevel=5)
    except UserWarning as warning:
        warnings.showwarning(warning, UserWarning, caller.f_code.co_filename, caller.f_lineno)


def _bound_arguments(function: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if not isinstance(function, partial):
        return (), {}
    arguments, keywords = _bound_arguments(function.func)
    return (*arguments, *function.args), keywords | function.keywords


def _moving(before: int | None, after: int | None) -> str:
    if before is None:
        return f"installing version {(after or 0) + 1}"
    if after is None:
        return f"deleting version {before + 1}"
    return f"going from version {before + 1} to version {after + 1}"


def _comparable(live: Obj, desired: Obj, rehearsal: Rehearsal, owner: Obj) -> Obj:
    normalised = Desired(Source(desired, "", 1), rehearsal.kinds)
    policy, info = normalised.policy, normalised.kind_info
    if policy.create_only:
        return identity_of(live)
    ours = _without_others(content_of(live), FieldOwners.of(live, rehearsal.manager))
    text = canonical(ours).decode().replace(owner["metadata"]["uid"], "(the owner's UID)")
    content: Obj = orjson.loads(text.replace(live["metadata"]["uid"], "(its UID)"))
    generated = [("data", key) for key in generated_keys(live)]
    allocated = [path for path in _ALLOCATED if path[0] == "metadata" or lookup(desired, path) is ABSENT]
    for path in (*allocated, *generated, *policy.ignore, *policy.initial, *info.ignore):
        remove(content, path)
    return content


def _without_others(value: Any, owners: FieldOwners) -> Any:
    """Less the fields that only other managers own, such as real controllers."""
    if not isinstance(value, dict):
        return value
    fields = ((key, item, owners.field(key)) for key, item in value.items())
    return {
        key: _without_others(item, here)
        for key, item, here in fields
        if here.ours is not None or not here.others
    }


def _compare(expected: _Children, found: _Children, one: str, other: str, why: str = "") -> None:
    lines = [f"{ref}: {one} has it, and {other} does not" for ref in sorted(expected.keys() - found.keys())]
    lines += [f"{ref}: {other} has it, and {one} does not" for ref in sorted(found.keys() - expected.keys())]
    for ref in sorted(expected.keys() & found.keys()):
        if changes := str(diff(expected[ref], found[ref])):
            lines += [f"{ref} ({one} -> {other}):", *(f"  {line}" for line in changes.splitlines())]
    if lines:
        raise StepFailed("\n".join([f"{why}:", *lines] if why else lines))


def print_children() -> None:
    """The other end of `_check_hash_seeds`, in a process of its own. Importing the function must start nothing."""
    order = orjson.loads(sys.stdin.buffer.read())
    sys.path[:] = order["path"]
    load_safely()
    with redirect_stdout(sys.stderr), closing(EventLoop()) as event_loop:
        module = import_file(Path(order["file"]))
        function = getattr(module, order["name"])
        arguments, keywords, spec = pickle.loads(bytes.fromhex(order["bound"]))
        if arguments or keywords:
            function = partial(function, *arguments, **keywords)
        spec = getattr(module, order["spec"]) if order["spec"] else spec
        settings = Settings(spec=spec, bridge=partial(call_sync_or_async, event_loop.loop))
        functions = Functions(function, settings)
        credentials = in_namespace(Credentials.default(), order["namespace"])
        found: list[list[Obj] | None] = []
        with Reconciler(credentials, manager="assert-converges", cache=False) as reconciler:
            engine = engine_of(reconciler)
            for owner in order["owners"]:
                try:
                    found.append(list(desired_by(engine, functions, owner).values()))
                except (AssessedError, InputError):  # it writes by itself, say, which is refused here
                    found.append(None)
    sys.stdout.buffer.write(orjson.dumps(found))
