"""The public API as text. `python -m tests.public_api > tests/public_api.txt` records an addition."""

import argparse
import dataclasses
import enum
import importlib
import inspect
import typing

from reconcilekit._cli.main import parser
from reconcilekit._controller.options import LoopOptions, Settings

MODULES = [
    "reconcilekit",
    *(f"reconcilekit.{name}" for name in ("admission", "aio", "kopf", "metrics", "testing")),
]
NOT_CONSTRUCTED = ("AuditLog", "Clock", "Context", "Preview", "Fate", "Subscription")
PROTOCOLS = ("__enter__", "__aenter__", "__iter__", "__aiter__", "__len__", "__bool__", "__call__")


def public_names():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            yield f"{module.__name__}.{name}", getattr(module, name)


def expanded(parameter):
    """The parameter without its annotation. `**options: Unpack[...]` becomes a parameter for each option."""
    if typing.get_origin(parameter.annotation) is not typing.Unpack:
        return [parameter.replace(annotation=parameter.empty)]
    (options,) = typing.get_args(parameter.annotation)
    defaults = dataclasses.asdict(Settings()) if options is LoopOptions else {}
    return [
        inspect.Parameter(name, parameter.KEYWORD_ONLY, default=defaults.get(name, ...))
        for name in options.__annotations__
    ]


def signature(function):
    found = inspect.signature(function)
    parameters = [each for p in found.parameters.values() if p.name != "self" for each in expanded(p)]
    parameters = [p.replace(default=...) if " at 0x" in repr(p.default) else p for p in parameters]
    awaited = " async" if inspect.iscoroutinefunction(function) else ""
    return f"{found.replace(parameters=parameters, return_annotation=found.empty)}{awaited}"


def describe_class(name, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("reconcilekit")]
    if issubclass(cls, Exception):
        yield f"{name} < {', '.join(base.__name__ for base in cls.__mro__[1:-3] if base.__name__[0] != '_')}"
    elif issubclass(cls, enum.Enum) or cls.__name__ in NOT_CONSTRUCTED:
        yield name
    else:
        yield name + signature(cls)
    members = {member for base in ours for member in (*vars(base), *getattr(base, "__annotations__", ()))}
    for member in sorted(member for member in members if member[0] != "_" or member in PROTOCOLS):
        value = getattr(cls, member, None)
        if getattr(value, "__name__", "") == "_refuse":
            continue
        is_method = inspect.isfunction(value) or inspect.ismethod(value)
        yield f"{name}.{member}{signature(value) if is_method else ''}"


def describe_command(name, command):
    for action in command._actions:
        if isinstance(action, argparse._SubParsersAction):
            for verb, each in action.choices.items():
                yield from describe_command(f"{name} {verb}", each)
        else:
            yield f"{name} {' '.join(action.option_strings)}"


def describe():
    for name, value in public_names():
        if inspect.isclass(value):
            yield from describe_class(name, value)
        else:
            yield name + (signature(value) if inspect.isfunction(value) else "")
    yield from describe_command("$ reconcilekit", parser())


if __name__ == "__main__":
    print(*describe(), sep="\n")
