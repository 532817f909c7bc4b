"""pydantic's JSON Schema of a type, corrected where it says less or more than the type takes."""

import enum
import re
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from typing import Any

import orjson
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, NoDefault
from pydantic_core import SchemaValidator, ValidationError, core_schema, to_jsonable_python

from reconcilekit._models.patterns import from_python_re
from reconcilekit._models.secrets import secrets_in
from reconcilekit._models.structural import CONVERTED, PROBLEM
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.plain import canonical

_ANYTHING: TypeAdapter[Any] = TypeAdapter(Any)


def json_schema(adapter: TypeAdapter[Any]) -> Obj:
    return adapter.json_schema(schema_generator=_Generator)


class _SecretFoundError(Exception):
    pass


class _Generator(GenerateJsonSchema):
    """It knows no paths, so it marks what cannot be expressed with PROBLEM, for `structural` to report."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._shared: list[Any] = []  # the core schemas that others refer to
        self._settings: Any = {}  # of the innermost model

    def generate_inner(self, schema: Any) -> Obj:
        outer, self._settings = self._settings, schema.get("config", self._settings)
        if schema["type"] == "definitions":
            self._shared += schema["definitions"]
        try:
            return super().generate_inner(schema)
        finally:
            self._settings = outer

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Obj:
        return {PROBLEM: "its type has no JSON form. Use a type that has one, and convert it in a validator"}

    def str_schema(self, schema: Any) -> Obj:
        found, pattern = super().str_schema(schema), schema.get("pattern")
        if schema.get("strip_whitespace", self._settings.get("str_strip_whitespace")):
            return _without(found, "pattern", "maxLength")  # these hold only for the stripped text
        if isinstance(pattern, re.Pattern) and pattern.flags & ~re.UNICODE:
            return _without(found, "pattern")
        if pattern and (isinstance(pattern, re.Pattern) or self._settings.get("regex_engine") == "python-re"):
            found["pattern"] = from_python_re(found["pattern"])
        return found

    def bytes_schema(self, schema: Any) -> Obj:
        return {"type": "string"}  # its limits count bytes, and the server's count characters

    def datetime_schema(self, schema: Any) -> Obj:
        found = super().datetime_schema(schema)  # the server's date-time needs a time zone
        return found if schema.get("tz_constraint") == "aware" else _without(found, "format")

    def timedelta_schema(self, schema: Any) -> Obj:
        return _without(super().timedelta_schema(schema), "format")  # the server's is not ISO 8601

    def enum_schema(self, schema: Any) -> Obj:
        found = super().enum_schema(schema)
        takes_more = issubclass(schema["cls"], enum.Flag) or _has_fallback(schema["cls"])
        return _without(found, "enum") if takes_more else found

    def function_before_schema(self, schema: Any) -> Obj:
        return super().function_before_schema(schema) | _if_converted(schema)

    def function_wrap_schema(self, schema: Any) -> Obj:
        return super().function_wrap_schema(schema) | _if_converted(schema)

    def model_fields_schema(self, schema: Any) -> Obj:
        return self._with_aliases(super().model_fields_schema(schema), schema["fields"].items())

    def typed_dict_schema(self, schema: Any) -> Obj:
        return self._with_aliases(super().typed_dict_schema(schema), schema["fields"].items())

    def dataclass_args_schema(self, schema: Any) -> Obj:
        fields = [(field["name"], field) for field in schema["fields"]]
        return self._with_aliases(super().dataclass_args_schema(schema), fields)

    def default_schema(self, schema: Any) -> Obj:
        found, default = self.generate_inner(schema["schema"]), self.get_default_value(schema)
        if default is NoDefault:
            return found
        try:
            return found | self._default(schema, default)
        except _SecretFoundError:
            problem = "its default is a secret, and all who may read the CRD would see it. Remove the default"
        except ValidationError as error:
            problem = f"its default is invalid: {error.errors()[0]['msg']}. Change the default or the type"
        except Exception:  # it has no JSON form, or a validator needs other fields: Python alone applies it
            return found
        return found | {PROBLEM: problem}

    def _default(self, schema: Any, default: Any) -> Obj:
        """A stored default comes back as input, so it is stated only if it reads back as the same value."""
        whole = core_schema.definitions_schema(schema["schema"], self._shared)
        validator = SchemaValidator(whole, self._settings)
        _refuse_secrets(default)
        value = validator.validate_python(default, strict=False, by_name=True)
        _refuse_secrets(value)
        stated = _as_json(value)
        if b'"$ref"' in orjson.dumps(stated):  # pydantic would try to follow it
            return {}
        is_validated = schema.get("validate_default", self._settings.get("validate_default"))
        expected = value if is_validated else default
        with suppress(ValidationError):
            if validator.validate_json(orjson.dumps(stated), strict=True) == expected:
                return {"default": stated}
        return {}

    def _with_aliases(self, found: Obj, fields: Iterable[tuple[str, Any]]) -> Obj:
        """pydantic lists one name for a field. The server would drop the others that the field is read from."""
        properties = found["properties"]
        for name, field in fields:
            alias = field.get("validation_alias")
            if not isinstance(alias, list) or self._settings.get("validate_by_alias") is False:
                continue
            paths = alias if isinstance(alias[0], list) else [alias]
            listed = next((path[0] for path in paths if len(path) == 1), name)
            if paths == [[listed]] or listed not in properties:
                continue
            # No one name is required, and a default under one would hide a value under another.
            described = _without(properties.pop(listed), "default")
            found["required"] = [each for each in found.get("required", ()) if each != listed]
            for first, *deeper in paths:
                properties[first] = {} if deeper else properties.get(first, described)
        return found


def _if_converted(schema: Any) -> Obj:
    """pydantic describes what such a validator returns. Only those of its own types are known to take the same."""
    module = getattr(schema["function"]["function"], "__module__", None) or ""
    is_known = "json_schema_input_schema" in schema or module.partition(".")[0] == "pydantic"
    return {} if is_known else {CONVERTED: True}


def _has_fallback(cls: type) -> bool:
    return any("_missing_" in vars(base) for base in cls.__mro__ if base.__module__ != "enum")


def _without(schema: Obj, *keys: str) -> Obj:
    return {key: value for key, value in schema.items() if key not in keys}


def _refuse_secrets(value: Any) -> None:
    """It looks at the value and not at its dump, in which a model's serialiser may have revealed a secret."""
    if any(secrets_in(value)):
        raise _SecretFoundError


def _as_json(value: Any) -> Any:
    def ordered(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {key: ordered(each) for key, each in item.items()}
        if isinstance(item, Set):  # its order differs between processes
            return sorted(to_jsonable_python(list(map(ordered, item))), key=canonical)
        return list(map(ordered, item)) if isinstance(item, list | tuple) else item

    dumped = _ANYTHING.dump_python(value, by_alias=True, round_trip=True, warnings=False)
    return to_jsonable_python(ordered(dumped))
