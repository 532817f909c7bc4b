"""Changes as users see them: frozen, and with no Secret's values in them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from reconcilekit._diff.edits import Edit, is_secret, is_shown_of_secret
from reconcilekit._objects.frozen import FrozenMap, freeze
from reconcilekit._objects.paths import ABSENT, Path, format_path
from reconcilekit._objects.pickling import pickled_by_public_name
from reconcilekit._objects.secrets import HIDDEN

_PLAIN_SECRETS = "stringData"  # secret wherever it stands: under a misspelt kind, or in a custom resource
Operation = Literal["add", "remove", "change", "reorder"]


@pickled_by_public_name
@dataclass(frozen=True, slots=True)
class Change:
    """One field's change. A side that is absent or hidden is None. Maps are read-only; lists are tuples.

    For "reorder", `before` and `after` are the keys of the list's items.
    """

    path: str
    op: Operation
    before: Any = None
    after: Any = None
    hidden: bool = False

    def __setstate__(self, state: list[Any]) -> None:
        for name, value in zip(self.__match_args__, state, strict=True):
            object.__setattr__(self, name, freeze(value))


def to_changes(edits: Iterable[Edit]) -> tuple[Change, ...]:
    return tuple([_change(edit) for edit in edits])


def _change(edit: Edit) -> Change:
    op: Operation = "reorder" if edit.reorder else "change"
    if edit.before is ABSENT or edit.after is ABSENT:
        op = "add" if edit.before is ABSENT else "remove"
    if edit.hidden or _PLAIN_SECRETS in edit.path:
        return Change(format_path(edit.path), op, hidden=True)
    return Change(format_path(edit.path), op, _shown(edit.before), _shown(edit.after))


def _shown(value: Any) -> Any:
    """Freeze a value, hiding any Secret that stands inside it."""
    if type(value) is list:
        return tuple(map(_shown, value))
    if type(value) is not dict:
        return None if value is ABSENT else value
    hiding = is_secret(value)
    value = _hiding(value, ()) if hiding else value
    return FrozenMap(
        {key: HIDDEN if key == _PLAIN_SECRETS and not hiding else _shown(item) for key, item in value.items()}
    )


def _hiding(value: Any, path: Path) -> Any:
    if path and is_shown_of_secret(path):
        return value
    return (
        {key: _hiding(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, dict)
        else HIDDEN
    )
