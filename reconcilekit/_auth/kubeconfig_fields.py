"""Reading one section of a kubeconfig, whose author may have put anything anywhere."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reconcilekit._auth.files import MAX_BYTES, shown
from reconcilekit._objects.errors import CredentialsError

MAX_ENTRIES = 10_000


class Fields:
    """A null is an absent field. Errors name the field, and never its value.

    Only the fields asked for are visited, so nesting and aliases elsewhere cost nothing.
    """

    def __init__(self, values: object, label: str, folder: Path | None) -> None:
        if values is not None and not isinstance(values, Mapping):
            raise CredentialsError(f"The {label} must be a mapping, not {type(values).__name__}.")
        self._values: Mapping[Any, Any] = values or {}
        self._folder = folder
        self.label = label

    def raw(self, name: str) -> object:
        return self._values.get(name)

    def has(self, name: str) -> bool:
        return self.raw(name) is not None

    def name(self) -> str:
        """The name of a list entry. One that is not text matches nothing."""
        value = self.raw("name")
        return value if isinstance(value, str) else ""

    def names(self, limit: int) -> list[str]:
        if len(self._values) > limit or not all(isinstance(key, str) for key in self._values):
            raise CredentialsError(f"The {self.label} must have at most {limit} keys, all of them text.")
        return sorted(self._values)

    def text(self, name: str) -> str:
        value = self.raw(name)
        return "" if value is None else self._text(name, value)

    def texts(self, name: str, limit: int = MAX_ENTRIES) -> tuple[str, ...]:
        return tuple(self._text(name, item) for item in self._list(name, limit))

    def flag(self, name: str) -> bool:
        value = self.raw(name)
        if value is not None and not isinstance(value, bool):
            raise self._wrong(name, "true or false")
        return bool(value)

    def path(self, name: str) -> Path:
        """Relative to the kubeconfig's own folder. Links stay links, since a mounted Secret swaps them."""
        return (self._folder or Path.cwd()) / self.text(name)

    def section(self, name: str, label: str = "") -> Fields:
        return Fields(self.raw(name), label or f"{name} section of the {self.label}", self._folder)

    def sections(self, name: str) -> list[Fields]:
        label = f"entry of {name} in the {self.label}"
        return [Fields(item, label, self._folder) for item in self._list(name, MAX_ENTRIES)]

    def _text(self, name: str, value: object) -> str:
        if not isinstance(value, str):
            raise self._wrong(name, f"text, not {type(value).__name__}")
        if len(value) > MAX_BYTES:
            raise self._wrong(name, f"at most {MAX_BYTES // 2**20} MiB")
        return value

    def _list(self, name: str, limit: int) -> Sequence[object]:
        value = self.raw(name)
        if value is None:
            return ()
        if not isinstance(value, list | tuple) or len(value) > limit:
            raise self._wrong(name, f"a list of at most {limit} entries")
        return value

    def _wrong(self, name: str, expected: str) -> CredentialsError:
        return CredentialsError(f"{shown(name)} in the {self.label} must be {expected}.")
