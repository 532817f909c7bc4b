"""What the API server does to a custom resource under a schema: it drops undeclared fields, and fills in defaults."""

from collections.abc import Iterator
from typing import Any

from reconcilekit._objects.paths import Obj, Path
from reconcilekit._objects.plain import clone

KEEPS_UNKNOWN = "x-kubernetes-preserve-unknown-fields"
EMBEDDED = "x-kubernetes-embedded-resource"
_OF_EVERY_OBJECT = ("apiVersion", "kind", "metadata")


def dropped_fields(value: Any, schema: Obj, path: Path = ()) -> Iterator[Path]:
    if isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from dropped_fields(item, schema["items"], (*path, index))
    elif isinstance(value, dict) and (schema.get("type") == "object" or "properties" in schema):
        for name, item in value.items():
            if schema.get(EMBEDDED) and name in _OF_EVERY_OBJECT:
                continue
            if (declared := _schema_of(name, schema)) is not None:
                yield from dropped_fields(item, declared, (*path, name))
            elif not schema.get(KEEPS_UNKNOWN):
                yield (*path, name)


def fill_defaults(value: Any, schema: Obj) -> None:
    """In place."""
    if isinstance(value, list):
        for item in value:
            fill_defaults(item, schema.get("items", {}))
    elif isinstance(value, dict):
        for name, field in schema.get("properties", {}).items():
            is_unset = name not in value or (value[name] is None and not field.get("nullable"))
            if is_unset and "default" in field:
                value[name] = clone(field["default"])
        for name, item in value.items():
            fill_defaults(item, _schema_of(name, schema) or {})


def _schema_of(name: str, schema: Obj) -> Obj | None:
    found = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
    return found if isinstance(found, dict) else None
