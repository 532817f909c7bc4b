"""Warning of a path in a policy or a rule that its kind cannot have, by the server's OpenAPI v3 schema."""

import difflib
import threading
from typing import Any

from reconcilekit._api.client import Api
from reconcilekit._api.wire import version_path
from reconcilekit._kinds.table import BUILT_IN_KINDS
from reconcilekit._objects.errors import ReconcileKitError
from reconcilekit._objects.paths import ABSENT, EVERY, Obj, Path, dig, format_path, lookup, maps_in
from reconcilekit._objects.text import clip
from reconcilekit._ownership.intent import Intent
from reconcilekit._reconciler.work import Work
from reconcilekit._telemetry import log
from reconcilekit._waiting import holding

_FREE_KEYS = (("metadata", "labels"), ("metadata", "annotations"))
# A shape is a schema cut down to its names: a map of fields, a list of the one shape of its items, or None
# where anything goes. A map with keys of the user's choice has the one key EVERY.
_Shape = Any


class PolicyPaths:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._lock = threading.Lock()
        self._shapes: dict[tuple[str, str], _Shape] = {}

    def check(self, work: Work) -> None:
        """Only what is new or has a new intent is checked, so a settled set and a restart cost no request."""
        for step in work.writes:
            intent, ref = step.intent, step.action.ref
            if intent is None or step.action.reason not in ("missing", "intent", "adoption"):
                continue
            if ref in work.definitions or ref in work.unserved:  # the server's schema is yet to change
                continue
            for setting, path in _unseen_paths(intent, step.live):
                advice = _fault(self._shape(step.resource.api_version, ref.kind), path)
                if advice is not None:
                    named = clip(format_path(path), 200)
                    work.warn(
                        f"{ref}: {setting} has no effect on {named}: its kind has no such field{advice}"
                    )
                    log("warning", "policy.unknown_path", object=str(ref), policy=setting, path=named)

    def _shape(self, api_version: str, kind: str) -> _Shape:
        with holding(self._lock):
            if (api_version, kind) not in self._shapes:
                try:
                    document = self._api.request("GET", f"/openapi/v3{version_path(api_version)}")
                except ReconcileKitError:
                    document = {}
                self._shapes[api_version, kind] = _shape_of_kind(document, api_version, kind)
            return self._shapes[api_version, kind]


def _unseen_paths(intent: Intent, live: Obj | None) -> list[tuple[str, Path]]:
    """The user's paths that neither object has, each with the name of its setting."""
    policy, kind_info = intent.policy, intent.kind_info
    ours = BUILT_IN_KINDS.of(*intent.ref[:2]).appended
    settings = {
        "ignore": (*policy.ignore, *kind_info.ignore),
        "initial": policy.initial,
        "exclusive": policy.exclusive,
        "nullable": policy.nullable,
        "appended": tuple(path for path in kind_info.appended if path not in ours),
    }
    return [
        (setting, path)
        for setting, paths in settings.items()
        for path in paths
        if not (path[:2] in _FREE_KEYS and len(path) <= 3)
        and all(lookup(obj, path) is ABSENT for obj in (intent.desired.source.given, live))
    ]


def _fault(shape: _Shape, path: Path) -> str | None:
    """None if the shape may have the path. Otherwise advice to end the warning with, which may be empty."""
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


def _shape_of_kind(document: Obj, api_version: str, kind: str) -> _Shape:
    schemas = dig(document, "components", "schemas") or {}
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
        if "properties" in schema:
            return {name: shape_of(field) for name, field in schema["properties"].items()}
        return None if schema.get("type") in ("object", None) else {}

    group, _, version = api_version.rpartition("/")
    wanted = {"group": group, "version": version, "kind": kind}
    found = (s for s in schemas.values() if wanted in maps_in(dig(s, "x-kubernetes-group-version-kind")))
    return shape_of(next(found, None))
