"""A plan as JSON: a stored format."""

from collections.abc import Sequence
from typing import Any, get_args

import orjson

from reconcilekit._diff.changes import Change, Operation
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.frozen import freeze, thaw
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.limits import MAX_DEPTH
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.text import clip, inert
from reconcilekit._plan.action import REASONS, SIGNS, Action

VERSION = 1


def dumps(document: Obj) -> str:
    # JSON escapes are what `inert` writes, so the text is safe on a terminal and means the same.
    return inert(orjson.dumps({"version": VERSION, **document}).decode())


def plan_document(actions: Sequence[Action], kept: Sequence[ObjectRef]) -> Obj:
    return {
        "actions": [action_document(action) for action in actions],
        "kept": [ref._asdict() for ref in kept],
    }


def action_document(action: Action) -> Obj:
    return {
        "verb": action.verb,
        **action.ref._asdict(),
        "apiVersion": action.api_version,
        "reason": action.reason,
        "managers": action.managers,
        "uid": action.uid,
        "resourceVersion": action.resource_version,
        "changes": [change_document(change) for change in action.changes],
    }


def change_document(change: Change) -> Obj:
    document: Obj = {"path": change.path, "op": change.op}
    if change.hidden:
        return document | {"hidden": True}
    if change.op != "add":
        document["before"] = thaw(change.before)
    if change.op != "remove":
        document["after"] = thaw(change.after)
    return document


def read_plan(text: str | bytes) -> tuple[list[Action], list[ObjectRef]]:
    try:
        document = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise InputError(f"not a plan: not valid JSON at line {error.lineno}, column {error.colno}") from None
    version = _field(document, "version", int)
    if version != VERSION:
        raise InputError(f"this plan has format version {version}; this release reads version {VERSION}")
    try:
        actions = [_action(action) for action in _field(document, "actions", list)]
    except RecursionError:
        raise InputError(f"not a plan: nested deeper than the limit of {MAX_DEPTH} levels") from None
    return actions, [_ref(ref) for ref in _field(document, "kept", list)]


def _action(document: Any) -> Action:
    return Action(
        verb=_one_of(document, "verb", SIGNS),
        ref=_ref(document),
        api_version=_field(document, "apiVersion", str),
        reason=_one_of(document, "reason", REASONS),
        changes=tuple(_change(change) for change in _field(document, "changes", list)),
        managers=tuple(map(str, _field(document, "managers", list))),
        uid=_field(document, "uid", str | None),
        resource_version=_field(document, "resourceVersion", str | None),
    )


def _change(document: Any) -> Change:
    path, op = _field(document, "path", str), _one_of(document, "op", get_args(Operation))
    return Change(
        path, op, freeze(document.get("before")), freeze(document.get("after")), "hidden" in document
    )


def _ref(document: Any) -> ObjectRef:
    return ObjectRef(*(_field(document, name, str) for name in ObjectRef._fields))


def _field(document: Any, name: str, expected: Any) -> Any:
    if not isinstance(document, dict) or not isinstance(document.get(name), expected):
        raise InputError(f"not a plan: {name!r} is missing or has the wrong type")
    return document.get(name)


def _one_of(document: Any, name: str, choices: Any) -> Any:
    value = _field(document, name, str)
    if value not in choices:
        raise InputError(f"not a plan: unknown {name} {clip(value, 60)!r}")
    return value
