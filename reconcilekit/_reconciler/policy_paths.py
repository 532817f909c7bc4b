"""Refusing a path in a policy or a rule that would protect nothing.

The server's OpenAPI v3 schema says which fields a kind can have. Where it leaves the names to the user, or cannot
be read, a path is refused if it is a slip away from a field that we set.
"""

import difflib
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from cachetools import TTLCache

from reconcilekit._api.client import Api
from reconcilekit._api.wire import version_path
from reconcilekit._diff.managed_fields import FieldOwners
from reconcilekit._kinds.table import CRD
from reconcilekit._objects.errors import InputError, ReconcileKitError
from reconcilekit._objects.paths import EVERY, Obj, Path, Segment, dig, format_path, maps_in, slots
from reconcilekit._objects.spelling import is_misspelling
from reconcilekit._objects.text import clip
from reconcilekit._ownership.intent import Intent
from reconcilekit._sets.policy_fields import has_field, spellings_in
from reconcilekit._waiting import holding

_SHAPES_KEPT = 256
_SHAPE_SECONDS = 600
_ANY_NAME = ""  # no schema declares it, so it fits only where every name does
# A shape is a schema cut down to its names: a map of fields, a list of the one shape of its items, or None
# where anything goes. A map with keys of the user's choice has the one key EVERY.
_Shape = Any
_IN_EVERY_OBJECT = dict.fromkeys(("apiVersion", "kind", "metadata"))  # a CRD need not declare them


class PolicyPaths:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._lock = threading.Lock()
        self._shapes: TTLCache[tuple[str, str], _Shape] = TTLCache(_SHAPES_KEPT, _SHAPE_SECONDS)

    def check(self, writes: Iterable[tuple[Intent | None, Obj | None]], intents: Iterable[Intent]) -> None:
        """Raise InputError for a faulty path of any object that is to be written, given with its live form.

        `intents` is the whole set, whose CRDs count in place of the server's. A path that the desired or the live
        object has costs no request.
        """
        doubts = [
            (intent, live, setting, path)
            for intent, live in writes
            if intent is not None
            for setting, path in intent.desired.unstated
            if not has_field(live, path)
        ]
        crds = [each.body for each in intents if each.ref[:2] == CRD] if doubts else []
        for intent, live, setting, path in doubts:
            if problem := _problem(self._shape(intent, path, crds), path, intent, live):
                with intent.desired.source:
                    raise InputError(f"{setting} has no effect on {clip(format_path(path), 200)}: {problem}")

    def _shape(self, intent: Intent, path: Path, crds: list[Obj]) -> _Shape:
        key = api_version, kind = intent.desired.api_version, intent.ref.kind
        for crd in crds:
            if (dig(crd, "spec", "group"), dig(crd, "spec", "names", "kind")) == intent.ref[:2]:
                return _shape_in_crd(crd, api_version)
        with holding(self._lock):
            known = self._shapes.get(key, False)
            # A CRD may have gained the field since its schema was read.
            if known is not False and (intent.kind_info.built_in or _fault(known, path) is None):
                return known
            try:
                document = self._api.request("GET", f"/openapi/v3{version_path(api_version)}")
            except ReconcileKitError:
                document = {}
            shape = self._shapes[key] = _shape_of_kind(document, api_version, kind)
            return shape


def _problem(shape: _Shape, path: Path, intent: Intent, live: Obj | None) -> str | None:
    if whole := next(spellings_in(live, path), None):
        return f"a key with a dot needs quotes{_instead(whole)}"
    if (advice := _fault(shape, path)) is not None:
        return f"its kind has no such field{advice}"
    # A field that we set earlier counts too: the apply would remove what the path was meant to leave alone.
    owners = FieldOwners.of(live, intent.set.manager) if live else None
    near = [*_near_paths(intent.desired.body, path)]
    near += [each for each in _near_paths(live, path) if owners and _may_be_ours(owners, each[1])]
    for position, meant in near:
        is_free = isinstance(path[position], tuple) or _fault(shape, (*path[:position], _ANY_NAME)) is None
        if is_free and meant not in (*intent.desired.left_to_others, *intent.policy.exclusive):
            return f"the object has no such field{_instead(meant)} If not, state the field in the object"
    return None


def _may_be_ours(owners: FieldOwners, path: Path) -> bool:
    """Whether we own the field, or some of the first list on the way to it."""
    for segment in path:
        if not isinstance(segment, str) or owners.ours_whole:
            break
        owners = owners.field(segment)
    return owners.ours is not None


def _near_paths(value: Any, path: Path, position: int = 0) -> Iterator[tuple[int, Path]]:
    """The paths that select something and differ from `path` by one slip, each with the position of the slip."""
    if position == len(path):
        return
    for mended in _mended(value, path[position:]):
        if has_field(value, mended):
            yield position, (*path[:position], *mended)
    for slot in slots(value, path[position]):
        yield from _near_paths(value[slot], path, position + 1)


def _mended(value: Any, path: Path) -> Iterator[Path]:
    """What the first segment of `path` may have been meant as, in this map or list."""
    first: Segment = path[0]
    if isinstance(value, dict) and isinstance(first, str):
        yield from ((name, *path[1:]) for name in value if is_misspelling(first, name))
    elif isinstance(value, list) and isinstance(first, str):
        yield (EVERY, *path)
    elif isinstance(value, list) and isinstance(first, tuple):
        for item in maps_in(value):
            if all(is_misspelling(str(v), str(item.get(f))) or str(v) == str(item.get(f)) for f, v in first):
                yield (tuple((field, item.get(field)) for field, _ in first), *path[1:])


def _fault(shape: _Shape, path: Path) -> str | None:
    """None if the shape may have the path. Otherwise advice to end the error with, which may be empty."""
    for position, segment in enumerate(path):
        if shape is None:
            return None
        if isinstance(shape, list):
            if isinstance(segment, str):
                return _instead((*path[:position], EVERY, *path[position:]))
            [shape] = shape
            if isinstance(segment, tuple) and any(_fault(shape, (name,)) is not None for name, _ in segment):
                return ""
        elif segment is EVERY:
            return None if any(_fault(each, path[position + 1 :]) is None for each in shape.values()) else ""
        elif not isinstance(segment, str):
            return ""
        elif segment in shape or EVERY in shape:
            shape = shape.get(segment, shape.get(EVERY))
        else:
            alike = difflib.get_close_matches(clip(segment, 100), shape, 1)
            return _instead((*path[:position], *alike, *path[position + 1 :])) if alike else ""
    return None


def _instead(path: Path) -> str:
    return f". Did you mean {clip(format_path(path), 200)}?"


def _shape_in_crd(crd: Obj, api_version: str) -> _Shape:
    versions = (
        v for v in maps_in(dig(crd, "spec", "versions")) if v.get("name") == api_version.split("/")[-1]
    )
    shape = _shape_of_schema(dig(next(versions, None), "schema", "openAPIV3Schema"), {})
    return shape | _IN_EVERY_OBJECT if isinstance(shape, dict) else None


def _shape_of_kind(document: Obj, api_version: str, kind: str) -> _Shape:
    schemas = dig(document, "components", "schemas") or {}
    group, _, version = api_version.rpartition("/")
    wanted = {"group": group, "version": version, "kind": kind}
    found = (s for s in schemas.values() if wanted in maps_in(dig(s, "x-kubernetes-group-version-kind")))
    return _shape_of_schema(next(found, None), schemas)


def _shape_of_schema(root: Any, schemas: Obj) -> _Shape:
    """`schemas` has those that `root` may refer to."""
    named: dict[str, _Shape] = {}

    def shape_of(schema: Any) -> _Shape:
        if not isinstance(schema, dict) or schema.get("x-kubernetes-preserve-unknown-fields"):
            return None
        # A reference that has a description or a default is wrapped in allOf.
        if reference := next((e["$ref"] for e in (schema, *maps_in(schema.get("allOf"))) if "$ref" in e), ""):
            if reference not in named:
                named[reference] = None  # where a schema contains itself, anything goes
                named[reference] = shape_of(schemas.get(reference.rpartition("/")[2]))
            return named[reference]
        if schema.get("type") == "array":
            return [shape_of(schema.get("items"))]
        if "additionalProperties" in schema:
            return {EVERY: shape_of(schema["additionalProperties"])}
        if isinstance(schema.get("properties"), dict):
            implied = _IN_EVERY_OBJECT if schema.get("x-kubernetes-embedded-resource") else {}
            return {name: shape_of(field) for name, field in schema["properties"].items()} | implied
        return None if schema.get("type") in ("object", None) else {}

    return shape_of(root)
