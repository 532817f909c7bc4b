"""The parts of a validated value that its type declares secret, as with `SecretStr`."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from reconcilekit._objects.paths import Obj


def secrets_in(value: Any) -> Iterator[Obj]:
    """Each in the form that `concealing` takes."""
    from pydantic import BaseModel, Secret, SecretBytes, SecretStr

    parts: Iterable[Any] = ()
    if isinstance(value, Secret | SecretStr | SecretBytes):
        held = value.get_secret_value()
        yield {
            "stringData": {
                "password": held.decode(errors="replace") if isinstance(held, bytes) else str(held)
            }
        }
    elif isinstance(value, BaseModel):
        parts = (item for _, item in value)
    elif dataclasses.is_dataclass(value):
        parts = (getattr(value, field.name, None) for field in dataclasses.fields(value))
    elif isinstance(value, Mapping):
        parts = value.values()
    elif isinstance(value, Collection) and not isinstance(value, str | bytes):
        parts = value
    for part in parts:
        yield from secrets_in(part)
