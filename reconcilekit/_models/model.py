"""A user's type for a spec or a status: anything that pydantic can validate."""

from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any, get_args

import orjson

from reconcilekit._models.structural import structural
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.hiding import concealing, scrub
from reconcilekit._objects.paths import Obj, Path, format_path, slots
from reconcilekit._objects.text import clip, inert

_OLDEST_PYDANTIC = (2, 12)  # the first in which one call can overrule a model's `extra`
_ABOUT_UNKNOWN_FIELDS = ("extra_forbidden", "unexpected_keyword_argument")
_PROBLEMS_SHOWN = 10


class Model:
    """`field` is where its values stand in an object, and the argument that it was given as."""

    def __init__(self, annotation: Any, field: str) -> None:
        _require_pydantic(field)
        from pydantic import TypeAdapter

        self._field = field
        if isinstance(annotation, str | Mapping) or type(annotation).__dict__.get("__pydantic_fields__"):
            raise InputError(f"{field}: expected a type, such as a pydantic model's class, and got a value")
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
            self._adapter.rebuild()  # raises for a name that is not defined
        except Exception as error:
            said = str(error).partition("\n")[0]
            raise InputError(f"{field}: pydantic cannot validate this type: {inert(said)}") from None

    def read(self, owner: Obj) -> Any:
        """The owner's spec as a value of the type. An unknown field is no error: a newer CRD may have stored it."""
        from pydantic import ValidationError

        given = {} if owner.get(self._field) is None else owner[self._field]
        text = orjson.dumps(given)
        try:
            try:  # first as the model says, because `extra="forbid"` may be what tells a union's members apart
                return self._adapter.validate_json(text)
            except ValidationError as error:
                if not any(each["type"] in _ABOUT_UNKNOWN_FIELDS for each in error.errors()):
                    raise
            keeps_some = _allows_extra(self._adapter.core_schema)
            return self._adapter.validate_json(text, extra="allow" if keeps_some else "ignore")
        except ValidationError as error:
            found = error.errors(include_url=False, include_input=False)
        # Raised out here, so that pydantic's error, which quotes inputs, is not its context.
        problems = list(dict.fromkeys(self._problem(each, given) for each in found))
        more = [f"and {len(problems) - _PROBLEMS_SHOWN} more"] if len(problems) > _PROBLEMS_SHOWN else []
        raise InputError("; ".join([*problems[:_PROBLEMS_SHOWN], *more]))

    @cached_property
    def schema(self) -> Obj:
        """As a CRD holds it. Do not change it. It raises InputError if Kubernetes cannot express the type."""
        from reconcilekit._models.json_schema import json_schema

        try:
            described = json_schema(self._adapter)
        except Exception as error:  # a type's own hook may raise anything
            said = f"{type(error).__name__}: {error}".partition("\n")[0]
            raise InputError(f"{self._field}: pydantic cannot describe this type: {inert(said)}") from None
        return structural(described, (self._field,))

    def _problem(self, error: Mapping[str, Any], given: Any) -> str:
        path = format_path((self._field, *_path_in(given, error)))
        return f"{clip(path, 200)}: {inert(clip(_message(error, given), 300))}"


def model_of(annotation: Any, field: str = "spec") -> Model:
    try:
        hash(annotation)
    except TypeError:
        return Model(annotation, field)
    return _remembered(annotation, field)


_remembered = lru_cache(maxsize=64)(Model)


def _require_pydantic(field: str) -> None:
    try:
        import pydantic
    except ImportError:
        raise InputError(f"{field}: a model needs the extra: install reconcilekit[models]") from None
    if tuple(map(int, pydantic.VERSION.split(".")[:2])) < _OLDEST_PYDANTIC:
        raise InputError(f"{field}: pydantic {pydantic.VERSION} is too old: install reconcilekit[models]")


def _allows_extra(schema: Any) -> bool:
    if isinstance(schema, dict):
        says = schema.get("extra_fields_behavior") or schema.get("extra_behavior")
        return says == "allow" or any(map(_allows_extra, schema.values()))
    return isinstance(schema, list | tuple) and any(map(_allows_extra, schema))


def _path_in(value: Any, error: Mapping[str, Any]) -> Path:
    """pydantic's location also names the members of unions, which are no fields."""
    path, location = [], error["loc"]
    for position, step in enumerate(location, 1):
        if slots(value, step):
            value = value[step]
            path.append(step)
        elif position == len(location) and error["type"].startswith("missing"):
            path.append(step)
    return tuple(path)


def _message(error: Mapping[str, Any], given: Any) -> str:
    from pydantic_core.core_schema import ErrorType

    kind, message, details = error["type"], str(error["msg"]), error.get("ctx", {})
    if kind == "union_tag_invalid":
        return f"{details['discriminator']} should be one of {details['expected_tags']}"
    if kind in get_args(ErrorType) and kind not in ("value_error", "assertion_error"):
        return message.removesuffix(str(details.get("error", ""))).rstrip(",: ")  # a parser's may quote
    # A validator's own words may quote any field, and any field may be a password.
    with concealing([{"stringData": {"password": text}} for text in _texts_in(given)]):
        return scrub(message.removeprefix("Value error, ")[:2000])


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)
