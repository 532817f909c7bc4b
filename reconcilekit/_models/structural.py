"""From JSON Schema to the structural schema of a CRD.

The server must never refuse or drop what the model takes. So a rule that Kubernetes cannot state exactly is left out,
and Python alone checks it.
"""

from collections.abc import Iterable
from typing import Any

from reconcilekit._models.patterns import for_server
from reconcilekit._models.storing import KEEPS_UNKNOWN, dropped_fields
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.paths import EVERY, Obj, Path, format_path
from reconcilekit._objects.text import inert

PROBLEM = "x-reconcilekit-problem"
CONVERTED = "x-reconcilekit-converted"  # a validator sees the input first, and may take other forms of it
_INT_OR_STRING = "x-kubernetes-int-or-string"
_EXTENSION = "x-kubernetes-"
_CEL_RULES = "x-kubernetes-validations"
_NULL: Obj = {"type": "null"}
_ANYTHING: Obj = {KEEPS_UNKNOWN: True, "nullable": True}
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_LIMITS = {
    "string": ("minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
    "object": ("minProperties", "maxProperties"),
}
_OF_ONE_TYPE = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "pattern", *_LIMITS["string"])
# The server reads uri, email and ipv6 more narrowly than pydantic does.
_FORMATS = {
    *("byte", "cidr", "date", "date-time", "duration", "hostname", "int32", "int64", "ipv4", "mac"),
    *("password", "uuid", "uuid3", "uuid4", "uuid5"),
}
_LARGEST_EXACT = 2**53  # the server holds a bound as a float


def structural(schema: Obj, path: Path) -> Obj:
    return _finished(_Converter(schema.get("$defs", {})).convert(schema, path))


class _Converter:
    def __init__(self, definitions: Obj) -> None:
        self._definitions = definitions
        self._open: list[str] = []
        self._needs_types = False  # CEL rules and list keys cannot refer to a field that has none

    def convert(self, schema: Any, path: Path) -> Obj:
        if not isinstance(schema, dict):  # `true` stands for any value
            return _ANYTHING
        if PROBLEM in schema:
            raise InputError(f"{format_path(path)}: {inert(schema[PROBLEM])}")
        outer = self._needs_types
        self._needs_types |= any(key.startswith(_EXTENSION) for key in schema)
        members = schema.get("anyOf") or schema.get("oneOf") or _members_by_type(schema)
        if "$ref" in schema:
            found = self._inlined(schema, path)
        elif members and not isinstance(schema.get("type"), str):
            found = _union([self.convert(member, path) for member in members])
        else:
            found = self._typed(schema, path)
        found = found | _constraints(schema, found.get("type", ""))
        if CONVERTED in schema:
            found = _loosened(found, keeps_type=self._needs_types or len(path) == 1 or _CEL_RULES in found)
        self._needs_types = outer
        return _annotated(found, schema)

    def _inlined(self, schema: Obj, path: Path) -> Obj:
        name = schema["$ref"].rpartition("/")[2]
        if name in self._open or name not in self._definitions:
            why = "contains itself" if name in self._open else "is defined elsewhere"
            raise InputError(
                f"{format_path(path)}: {inert(name)} {why}, which a CRD cannot express. "
                "Declare this field as dict[str, Any]"
            )
        self._open.append(name)
        found = self.convert(self._definitions[name], path)
        self._open.pop()
        return found

    def _typed(self, schema: Obj, path: Path) -> Obj:
        kind = schema.get("type")
        if kind == "object":
            return {"type": kind} | self._fields(schema, path)
        if kind == "array":
            items = list(schema.get("prefixItems", ()))
            if "items" in schema or not items or schema.get("maxItems") != len(items):
                items.append(schema.get("items"))
            return {"type": kind, "items": self._one_of(items, path)}
        if kind is None:
            return _ANYTHING
        values = [schema["const"]] if "const" in schema else schema.get("enum")
        return {"type": kind} | ({"enum": values} if values and kind != "null" else {})

    def _fields(self, schema: Obj, path: Path) -> Obj:
        others = schema.get("additionalProperties")
        if "properties" not in schema:
            by_pattern = list(schema.get("patternProperties", {}).values())
            values = self._one_of([*by_pattern, others] if others else by_pattern or [True], path)
            return {KEEPS_UNKNOWN: True} if values == _ANYTHING else {"additionalProperties": values}
        properties = {}
        for name, field in schema["properties"].items():
            found = properties[name] = _finished(self.convert(field, (*path, name)))
            default = field.get("default") if isinstance(field, dict) else None
            if default is not None and not any(dropped_fields(default, found)):
                found["default"] = default
        stated = {"required": schema.get("required"), "properties": properties, KEEPS_UNKNOWN: bool(others)}
        return {key: value for key, value in stated.items() if value}

    def _one_of(self, schemas: Iterable[Any], path: Path) -> Obj:
        return _finished(_union([self.convert(each, (*path, EVERY)) for each in schemas]))


def _members_by_type(schema: Obj) -> list[Obj]:
    """A list of types, or an enum of several, as a union."""
    if isinstance(schema.get("type"), list):
        return [schema | {"type": each} for each in schema["type"]]
    values = [schema["const"]] if "const" in schema else schema.get("enum", ())
    return [{"type": _TYPES[type(each)], "const": each} if type(each) in _TYPES else {} for each in values]


def _union(members: list[Obj]) -> Obj:
    """Kubernetes has no unions but null and int-or-string. For others we state what the members have in common."""
    is_nullable = any(each.get("nullable") or each.get("type") == "null" for each in members)
    rest = [each for each in members if each.get("type") != "null"]
    kinds = {each.get("type") for each in rest}
    found: Obj
    if not rest:
        return _NULL
    if all(each == rest[0] for each in rest):
        found = rest[0]
    elif kinds == {"integer", "string"}:
        found = {_INT_OR_STRING: True}
        if len(rest) == 2:  # the server checks each of these only for values of its own type
            found |= {key: each[key] for each in rest for key in _OF_ONE_TYPE if key in each}
    elif kinds == {"integer", "number"}:
        found = {"type": "number"}
    elif len(kinds) > 1 or None in kinds:
        found = {KEEPS_UNKNOWN: True}
    elif kinds == {"object"}:
        found = {"type": "object", KEEPS_UNKNOWN: True}
    elif kinds == {"array"}:
        found = {"type": "array", "items": _ANYTHING}
    else:
        found = {"type": rest[0]["type"]}
        if all("enum" in each for each in rest):
            found["enum"] = list(dict.fromkeys(value for each in rest for value in each["enum"]))
    return found | ({"nullable": True} if is_nullable else {})


def _loosened(found: Obj, *, keeps_type: bool) -> Obj:
    """A validator may read a field under its old name, so none is dropped, and no default gets in ahead of it."""
    if not keeps_type:
        kept: Obj = {key: found[key] for key in ("description", "properties") if key in found}
        return without_defaults(kept) | _ANYTHING
    if "properties" not in found:
        return found
    return without_defaults({key: found[key] for key in found if key != "required"}) | {KEEPS_UNKNOWN: True}


def without_defaults(schema: Obj) -> Obj:
    found = {key: value for key, value in schema.items() if key != "default"}
    if "properties" in found:
        found["properties"] = {name: without_defaults(each) for name, each in found["properties"].items()}
    return found | {
        key: without_defaults(found[key]) for key in ("items", "additionalProperties") if key in found
    }


def _constraints(schema: Obj, kind: str) -> Obj:
    found = {key: schema[key] for key in _LIMITS.get(kind, ()) if key in schema}
    if schema.get("format") in _FORMATS and kind:
        found["format"] = schema["format"]
    if kind == "string" and (pattern := for_server(schema.get("pattern", ""))):
        found["pattern"] = pattern
    if kind in ("integer", "number"):
        found |= _bound(schema, "minimum", "exclusiveMinimum") | _bound(schema, "maximum", "exclusiveMaximum")
    if kind == "integer" and isinstance(schema.get("multipleOf"), int):  # floats are rounded differently
        found["multipleOf"] = schema["multipleOf"]
    return found


def _bound(schema: Obj, inclusive: str, exclusive: str) -> Obj:
    """JSON Schema has two keywords with a number each. Kubernetes has one number, and a flag."""
    sign = 1 if inclusive == "minimum" else -1
    stated = [
        (sign * schema[key], key == exclusive or schema.get(exclusive) is True)
        for key in (inclusive, exclusive)
        if type(schema.get(key)) in (int, float) and abs(schema[key]) < _LARGEST_EXACT
    ]
    if not stated:
        return {}
    bound, is_exclusive = max(stated)
    # To check a whole number, the server cuts the bound's fraction off. With `< 0.5` it would refuse 0.
    is_exclusive &= bound >= 0 or bound == int(bound)
    return {inclusive: sign * bound} | ({exclusive: True} if is_exclusive else {})


def _annotated(found: Obj, schema: Obj) -> Obj:
    """With the description, and with what `json_schema_extra` says to Kubernetes."""
    extra = {
        key: value
        for key, value in schema.items()
        if key.startswith(_EXTENSION) or key in ("description", "nullable")
    }
    if _CEL_RULES in found and _CEL_RULES in extra:  # a type's rules, and its field's
        extra[_CEL_RULES] = [
            *found[_CEL_RULES],
            *(r for r in extra[_CEL_RULES] if r not in found[_CEL_RULES]),
        ]
    if extra.get(_INT_OR_STRING):
        found = {key: value for key, value in found.items() if key not in ("type", KEEPS_UNKNOWN)}
    return found | extra


def _finished(found: Obj) -> Obj:
    """A copy, for a place where no further union can take it in."""
    found = dict(_ANYTHING if found.get("type") == "null" else found)
    if found.get("nullable") and "enum" in found:
        # The server checks `enum` against null too, and refuses it even if it is listed. It skips `allOf` for null.
        found["allOf"] = [{"enum": found.pop("enum")}]
    return found
