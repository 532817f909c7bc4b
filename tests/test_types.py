"""Users can annotate their code with public names, and it passes strict mypy."""

import ast
import inspect
import subprocess
import sys
import typing
from pathlib import Path

import reconcilekit as rk
from tests.public_api import NOT_CONSTRUCTED, PROTOCOLS, public_names

PROGRAM = """
from collections.abc import Mapping
from typing import Any, TypedDict, assert_type

import reconcilekit as rk
from reconcilekit import aio, kopf, testing

class Shop(TypedDict):
    spec: dict[str, int]

def typed(owner: Any, ctx: rk.Context[Shop], plain: rk.Context) -> None:
    assert_type(ctx.spec, Shop)
    assert_type(plain.spec, Any)
"""
USES = """
def children{n}(owner: {owner}) -> list[dict[str, Any]]: return []
async def async_children{n}(owner: {owner}) -> list[dict[str, Any]]: return []
def status{n}(owner: {owner}, result: rk.Result) -> Shop: return Shop(spec=dict())
async def async_status{n}(owner: {owner}, result: rk.Result) -> dict[str, int]: return dict()
def normalise{n}(obj: {owner}) -> None: ...
def ready{n}(obj: {owner}) -> bool: return True

@kopf.children("example.com/v1", "Shop", manager="shop", status=status{n})
def decorated{n}(owner: {owner}) -> list[int]: return []

def use{n}(sync: rk.Reconciler, other: aio.Reconciler, plane: testing.ControlPlane, shop: {owner}) -> None:
    rk.Controller(sync, "example.com/v1", "Shop", children{n}, status=status{n})
    aio.Controller(other, "example.com/v1", "Shop", async_children{n}, status=async_status{n})
    testing.assert_settles(plane, children{n}, owner=shop)
    testing.assert_idempotent(normalise{n}, [shop])
    rk.KindRule("example.com", "Shop", normalise=normalise{n}, ready=ready{n})
    assert_type(decorated{n}(owner=shop), list[int])
    # Strict mypy reports an ignore that is not needed, so these must be errors.
    decorated{n}(1)  # type: ignore[arg-type]
    rk.Controller(sync, "example.com/v1", "Shop", lambda: [])  # type: ignore
    rk.Controller(sync, "example.com/v1", "Shop", children{n}, workers="4")  # type: ignore[arg-type]
"""


def test_a_typed_operator_passes_strict_mypy(tmp_path):
    owners = ("Shop", "Mapping[str, Any]", "dict[str, Any]")
    uses = [USES.format(n=n, owner=owner) for n, owner in enumerate(owners)]
    names = [f"rk.{name}\n" for name in rk.__all__]
    (tmp_path / "program.py").write_text("".join([PROGRAM, *uses, *names]))
    # From the project's root, mypy finds the settings and the cache of `make lint`.
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", tmp_path / "program.py"]
    checked = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


def hints(value):
    """Its annotations, including those whose names its module imports only for type checkers."""
    module = sys.modules[inspect.unwrap(value).__module__]
    names = dict(vars(module))
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(ast.unparse(node.body), names)
    found = typing.get_type_hints(value, localns=names)
    return [hint for name, hint in found.items() if name != "self" and name[0] != "_"]


def annotated_parts(value):
    yield value
    for base in getattr(value, "__mro__", ()):
        for name, member in vars(base).items():
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            is_public = name[0] != "_" or name in (*PROTOCOLS, "__next__", "__anext__")
            is_public |= name == "__init__" and value.__name__ not in NOT_CONSTRUCTED
            if is_public and inspect.isfunction(function) and function.__module__.startswith("reconcilekit"):
                yield function


def classes_in(hint):
    if typing.is_typeddict(hint):  # the keywords behind `**options`
        parts = hints(hint)
    elif isinstance(hint, list):
        parts = hint
    elif isinstance(hint, typing.TypeVar):
        parts = [hint.__bound__]
    elif origin := typing.get_origin(hint):
        parts = [origin, *typing.get_args(hint)]
    else:
        return {hint} if inspect.isclass(hint) else set()
    return set().union(*map(classes_in, parts))


def test_every_class_in_a_public_annotation_is_public():
    public = [value for _, value in public_names()]
    found = {cls for value in public for part in annotated_parts(value) for cls in classes_in(hints(part))}
    assert rk.Cause in found
    assert [cls for cls in found if cls.__module__.startswith("reconcilekit") and cls not in public] == []
