"""The stable diff, for any two values."""

from collections.abc import Iterable, Iterator
from typing import Any

from reconcilekit._diff.changes import Change, to_changes
from reconcilekit._diff.edits import find_edits
from reconcilekit._diff.render import change_lines
from reconcilekit._objects.frozen import Immutable
from reconcilekit._objects.pickling import public_class
from reconcilekit._objects.plain import to_plain


class Diff(Immutable):
    """Changes and their text, rendered once. False in an `if`, and "" as text, when there are none."""

    __slots__ = ("_text", "changes")
    changes: tuple[Change, ...]
    _text: str

    def __init__(self, changes: Iterable[Change] = ()) -> None:
        self._set(changes=tuple(changes))
        self._set(_text="\n".join([line for change in self.changes for line in change_lines(change)]))

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<Diff of {len(self)} changes>"

    def __len__(self) -> int:
        return len(self.changes)

    def __iter__(self) -> Iterator[Change]:
        return iter(self.changes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Diff) and self.changes == other.changes

    def __hash__(self) -> int:
        return hash(self.changes)

    def __reduce__(self) -> tuple[Any, ...]:
        return public_class(Diff), (self.changes,)


def diff(before: Any, after: Any) -> Diff:
    """What changed between two JSON-like values or models, such as an old and a new spec.

    List items are matched by their Kubernetes key or their name, and `1000m` equals `1` in resources.
    A Secret's values are hidden only if the value says `kind: Secret`: do not diff its bare `data`.
    """
    return Diff(to_changes(find_edits(to_plain(before), to_plain(after))))
