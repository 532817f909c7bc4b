"""Other libraries' objects, in the form in which the server knows them.

We know each library by the names of its classes, and import none. Ask the class, never the instance: the dynamic
client's objects and lightkube's generic ones answer to any attribute.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import orjson

from reconcilekit._objects.errors import InputError

_SECRET_TYPE = {"apiVersion": "v1", "kind": "Secret"}
_PYDANTIC_MASK = "*" * 10
_YAML_TEXT_TAGS = ("tag:yaml.org,2002:str", "tag:yaml.org,2002:value")


def is_model(value: Any) -> bool:
    return _reader_of(type(value)) is not None  # type: ignore[arg-type]


def unwrapped(value: Any) -> Any:
    """What a model stands for, which may hold more models. Any other value is returned as it is."""
    cls: type = type(value)
    if (read := _reader_of(cls)) is None:
        return value
    try:
        content = read(value)
    except (TypeError, ValueError, RecursionError) as error:  # its text may quote a secret
        raise InputError(f"this {cls.__name__} has no JSON form: it raised {type(error).__name__}") from None
    # The items of a list call have no kind, and the kind is what keeps a Secret's values out of sight.
    return _SECRET_TYPE | content if _is_secret(cls) else content


def fields_of(value: Any) -> dict[str, Any] | None:
    """The top level of a map or a model, under its wire names. None for anything else."""
    content = unwrapped(value)
    return dict(content) if isinstance(content, Mapping) else None


def declared_type(value: Any) -> dict[str, str]:
    """The apiVersion and kind of a lightkube resource, whose instances may leave them out. Empty for others."""
    resource = getattr(getattr(type(value), "_api_info", None), "resource", None)
    if resource is None:
        return {}
    return {"apiVersion": f"{resource.group}/{resource.version}".lstrip("/"), "kind": resource.kind}


@lru_cache(maxsize=1024)
def _reader_of(cls: type) -> Callable[[Any], Any] | None:
    if isinstance(getattr(cls, "attribute_map", None), dict):  # first: the newer ones are pydantic models too
        return _official
    for base in cls.__mro__:
        library = base.__module__.partition(".")[0]
        if library.startswith(("kubernetes", "lightkube", "kr8s")) and hasattr(base, "to_dict"):
            return _own_dict
        if reader := _READERS.get((library, base.__name__)):
            return reader
    return None


@lru_cache(maxsize=1024)
def _is_secret(cls: type) -> bool:
    names = {base.__name__ for base in cls.__mro__}
    # A model of one's own that is called Secret may be a mere reference to one, which has no metadata.
    declared = {name for base in cls.__mro__ for name in getattr(base, "__annotations__", ())}
    return "V1Secret" in names or ("Secret" in names and declared >= {"kind", "metadata"})


def _official(model: Any) -> dict[str, Any]:
    fields = ((wire, getattr(model, name)) for name, wire in type(model).attribute_map.items())
    return {wire: field for wire, field in fields if field is not None}


def _own_dict(model: Any) -> Any:
    return type(model).to_dict(model)


def _pydantic(model: Any) -> Any:
    if not hasattr(type(model), "model_dump"):  # version 1
        return model.dict(by_alias=True, exclude_none=True)
    options = {"by_alias": True, "exclude_none": True, "warnings": False}  # a warning quotes the value
    return _faithful(model.model_dump(mode="json", **options), model.model_dump(**options))


def _faithful(dumped: Any, held: Any) -> Any:
    """Pydantic's JSON, less two traps: a set's order varies by process, and a SecretStr becomes asterisks."""
    if isinstance(held, set | frozenset) and isinstance(dumped, list):
        return sorted(dumped, key=orjson.dumps)
    if isinstance(dumped, dict) and isinstance(held, dict) and len(dumped) == len(held):
        return dict(zip(dumped, map(_faithful, dumped.values(), held.values()), strict=True))
    if isinstance(dumped, list) and isinstance(held, list | tuple) and len(dumped) == len(held):
        return list(map(_faithful, dumped, held))
    return held if dumped == _PYDANTIC_MASK else dumped  # `to_plain` refuses it, and names the field


def _tagged_scalar(scalar: Any) -> Any:
    return scalar.value if str(scalar.tag) in _YAML_TEXT_TAGS else scalar


_READERS: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("pydantic", "BaseModel"): _pydantic,
    ("ruamel", "ScalarBoolean"): bool,  # a boolean with an anchor, which is a subclass of int
    ("ruamel", "TaggedScalar"): _tagged_scalar,
}
