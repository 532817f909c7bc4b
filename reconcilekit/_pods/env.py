"""Setting a container's variables. Kubernetes expands `$(NAME)` only from a variable that stands earlier."""

import heapq
from collections.abc import Collection
from graphlib import CycleError, TopologicalSorter
from typing import Any

from reconcilekit._kinds.normalise import VARIABLE_REFERENCE
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import not_text
from reconcilekit._objects.paths import Obj, format_path
from reconcilekit._objects.text import clip, inert
from reconcilekit._pods.mutations import as_map, put, store


def set_env(container: Obj, given: Any) -> None:
    variables, removed = as_map("env", given), []
    for name, value in variables.items():
        if not name or "=" in name:
            raise InputError("env: a variable's name may not be empty, nor contain '='")
        namesakes = [item for item in container.get("env") or () if item.get("name") == name]
        if value is None:
            store(container, "env", [item for item in container.get("env") or () if item not in namesakes])
            removed += namesakes
        elif isinstance(value, str):
            text = _with_old_value(value, namesakes[-1]) if namesakes else value
            put(container, "env", {"name": name, "value": text})
        elif isinstance(value, dict):
            put(container, "env", {"name": name, "valueFrom": value})
        else:
            raise not_text(format_path(("env", name)), value)
    env = container.get("env") or []
    if not container.get("envFrom"):  # which may supply any name
        for gone in removed:
            if user := next((item for item in env if gone["name"] in _used_by(item)), None):
                raise _error(gone, f"{_name(user)} uses it. Change or remove that in the same call")
    store(container, "env", _in_order_of_use(env, variables))


def _with_old_value(text: str, old: Obj) -> str:
    """`$(PATH):/opt` as the new PATH means the old one, which is about to be replaced."""
    parts, itself = VARIABLE_REFERENCE.split(text), f"$({old['name']})"
    if itself not in parts or text == old.get("value"):
        return text
    if old.get("valueFrom"):
        raise _error(old, "uses its own old value, which is a valueFrom. Give one of the two another name")
    return "".join(str(old.get("value") or "") if part == itself else part for part in parts)


def _used_by(variable: Obj) -> list[str]:
    return [found[2:-1] for found in VARIABLE_REFERENCE.findall(str(variable.get("value"))) if found != "$$"]


def _in_order_of_use(env: list[Obj], given: Collection[str]) -> list[Obj]:
    """Each variable behind those that it uses, and otherwise where it stood, because a new order rolls pods."""
    names = [str(item.get("name")) for item in env]
    places: dict[str, list[int]] = {}
    graph: TopologicalSorter[int] = TopologicalSorter()
    for index, name in enumerate(names):
        graph.add(index, *places.setdefault(name, []))  # of two with one name, the last counts
        places[name].append(index)
    for index, item in enumerate(env):
        for used in _used_by(item):
            earlier = [place for place in places.get(used, ()) if place < index]
            later = [place for place in places.get(used, ()) if place > index]
            if earlier:
                graph.add(index, earlier[-1])
                for place in later:
                    graph.add(place, index)
            elif later and used != names[index] and (used in given or names[index] in given):
                graph.add(index, later[0])
    try:
        graph.prepare()
    except CycleError as error:
        circle = " and ".join(_name(env[index]) for index in error.args[1][1:])
        raise InputError(f"env: {clip(circle, 300)} use each other, so no order expands them all") from None
    ordered: list[Obj] = []
    ready: list[int] = []
    while graph.is_active():
        for index in graph.get_ready():
            heapq.heappush(ready, index)
        ordered.append(env[ready[0]])
        graph.done(heapq.heappop(ready))
    return ordered


def _name(variable: Obj) -> str:
    return inert(clip(str(variable.get("name")), 100))


def _error(variable: Obj, problem: str) -> InputError:
    return InputError(f"{clip(format_path(('env', variable['name'])), 200)}: {problem}")
