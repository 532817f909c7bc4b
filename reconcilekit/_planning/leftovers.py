"""What stands in an object beside our fields: candidates for the cause of a rejected apply."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from reconcilekit._objects.errors import Cause
from reconcilekit._objects.paths import Obj, Path, dig, remove
from reconcilekit._objects.plain import clone
from reconcilekit._planning.intent import Intent
from reconcilekit._planning.lists import item_key, pair_items
from reconcilekit._planning.ownership import Owners

_SUBSCRIPT = re.compile(r"\[[^\]]*\]")
# From the field that the server names to the whole that it is part of: env[0].value, env[0], the container.
_WIDENINGS = 3


def leftovers(merged: Any, desired: Any, owners: Owners, path: Path = ()) -> Iterator[Path]:
    """The outermost places in `merged` of which `desired` says nothing."""
    if isinstance(merged, dict) and isinstance(desired, dict):
        for key in sorted(merged):
            if key not in desired:
                yield from [(*path, key)] if path else _each_within(merged[key], key)
            elif path or key != "metadata":
                yield from leftovers(merged[key], desired[key], owners.field(key), (*path, key))
    elif isinstance(merged, list) and isinstance(desired, list) and (fields := owners.key_fields()):
        wanted_at = dict(zip(pair_items(desired, merged, fields), desired, strict=True))
        for index, (item, item_owners) in enumerate(zip(merged, owners.items(merged, fields), strict=True)):
            place = (*path, item_key(item, fields))
            yield from (
                leftovers(item, wanted_at[index], item_owners, place) if index in wanted_at else [place]
            )


def _each_within(value: Any, key: str) -> list[Path]:
    if key == "status":
        return []
    return [(key, name) for name in sorted(value)] if isinstance(value, dict) else [(key,)]


def suspects(candidates: Sequence[Path], causes: Sequence[Cause]) -> Iterator[list[Path]]:
    """Ever wider selections around the fields that an error names.

    Indexes are left aside: they count in the server's merged list, which we never see.
    """
    fields = [_SUBSCRIPT.sub("", cause.field) for cause in causes]
    scopes = [tuple(field.split(".")) if field not in ("", "<nil>") else () for field in fields]
    # The other half of a conflict at the top is named only in the text: "duplicate of key in binaryData".
    scopes += [(word,) for cause in causes for word in cause.message[-200:].split()[-1:]]
    tried = 0
    for cut in range(_WIDENINGS):
        near = [scope[: max(len(scope) - cut, 1)] for scope in scopes]
        selection = [path for path in candidates if any(_overlaps(path, scope) for scope in near)]
        if len(selection) > tried:
            tried = len(selection)
            yield selection


def _overlaps(path: Path, scope: tuple[str, ...]) -> bool:
    names = (segment for segment in path if isinstance(segment, str))
    return all(one == other for one, other in zip(names, scope, strict=False))


def fewest(
    paths: list[Path], suffices: Callable[[list[Path]], bool], anyway: Sequence[Path] = ()
) -> list[Path]:
    """Narrow down, by halving, what must go. It is known that all of `paths` is enough."""
    if len(paths) == 1:
        return paths
    first, second = paths[: len(paths) // 2], paths[len(paths) // 2 :]
    for half in (first, second):
        if suffices([*anyway, *half]):
            return fewest(half, suffices, anyway)
    of_first = fewest(first, suffices, [*anyway, *second])
    return of_first + fewest(second, suffices, [*anyway, *of_first])


def with_fresh_defaults(intent: Intent, merged: Obj, live: Obj, owners: Owners) -> Obj:
    """`merged`, with the defaults that a create would give it in place of those that an update would keep."""

    def is_default(name: str) -> bool:
        return not (
            dig(intent.body, "spec", name)
            or owners.field("spec").field(name).others
            or ("spec", name) in intent.desired.left_to_others
        )

    return intent.traits.redefault(merged, live, is_default) if intent.traits.redefault else merged


def empties_ours(desired: Any, owners: Owners) -> bool:
    """Whether we now state as empty a map or list that we had filled. An apply would remove it altogether."""
    if not owners.ours or not isinstance(desired, dict | list):
        return False
    if not desired:
        return True
    if isinstance(desired, dict):
        return any(empties_ours(value, owners.field(key)) for key, value in desired.items())
    return any(map(empties_ours, desired, owners.items(desired, owners.key_fields() or ())))


def without(obj: Obj, paths: Sequence[Path]) -> Obj:
    obj = clone(obj)
    for path in reversed(paths):  # so that an index still means what it did
        remove(obj, path)
    return obj
