"""Letting a validating webhook trust the fields that its mutating webhook has set."""

from collections.abc import Iterator
from typing import Any

import orjson

from reconcilekit._diff.compare import display_key, is_secret, item_key
from reconcilekit._kinds.stored import as_stored
from reconcilekit._kinds.table import BUILT_IN_KINDS
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.frozen import Immutable
from reconcilekit._objects.identity import check_text
from reconcilekit._objects.paths import Obj, Path, dig, format_path, parse_path, slots
from reconcilekit._objects.pickling import public_class
from reconcilekit._objects.plain import canonical
from reconcilekit._sets.marks import short_hash
from reconcilekit.admission._review import admitted

_VERSION = 1


class Seal(Immutable):
    """Carries what a mutating webhook decided to its validating twin, in an annotation of your naming.

    A validator that repeats the mutator's look-up rejects good objects whenever the answer changed in
    between. Let the mutator `apply` the seal last, and the validator look up only what is `broken`.

    `paths` are the fields that depend on the look-up, such as `spec.template.spec.containers[*].image`.
    A client can write any annotation. The seal holds only if the mutator sees every request that the
    validator sees, with `failurePolicy: Fail`, and always applies it.
    """

    __slots__ = ("_annotation", "_paths")
    _annotation: str
    _paths: tuple[Path, ...]

    def __init__(self, annotation: str, *paths: str) -> None:
        check_text("annotation", annotation)
        for path in paths or [None]:
            check_text("paths", path)
        self._set(_annotation=annotation, _paths=tuple(map(parse_path, paths)))

    def apply(self, obj: Any) -> dict[str, Any]:
        """A copy that records the fields as they now stand, in place of any earlier record."""
        copy = admitted(obj)
        if fields := self._digests(_decoded(copy)):
            record = canonical({"version": _VERSION, "fields": fields}).decode()
            metadata = copy["metadata"] = copy.get("metadata") or {}
            metadata["annotations"] = {**_annotations(copy), self._annotation: record}
        else:
            _annotations(copy).pop(self._annotation, None)
        return copy

    def broken(self, obj: Any, *, old: Any = None) -> dict[str, Any]:
        """The fields that were changed or added since `apply`, by path, with their values; None if removed.

        With `old`, the object before an UPDATE, a field that the update does not touch is never broken.

        List items go by name, so an injected sidecar breaks the seal for its own fields alone.
        """
        copy = admitted(obj)
        values, sealed = self._values(copy), self._record(copy)
        literal, present = self._digests(copy), self._digests(_decoded(copy))
        # A record may also hold the digest of a value as it was written, as those of release 0.2.0 do.
        suspects = {
            path
            for path in present.keys() | sealed.keys()
            if sealed.get(path) not in (present.get(path), literal.get(path))
        }
        if old is not None:
            earlier = self._digests(_decoded(admitted(old, "old")))
            suspects = {path for path in suspects if present.get(path) != earlier.get(path)}
        return {path: values.get(path) for path in sorted(suspects)}

    def __repr__(self) -> str:
        return f"Seal({', '.join(map(repr, self.__reduce__()[1]))})"

    def __reduce__(self) -> tuple[Any, ...]:
        return public_class(Seal), (self._annotation, *map(format_path, self._paths))

    def _values(self, obj: Obj) -> dict[str, Any]:
        if is_secret(obj):
            raise InputError("a Secret cannot be sealed: its values could be guessed from the seal")
        others = {key: value for key, value in _annotations(obj).items() if key != self._annotation}
        unsealed = obj | {"metadata": (obj.get("metadata") or {}) | {"annotations": others}}
        return {format_path(at): value for path in self._paths for at, value in _select(unsealed, path, ())}

    def _digests(self, obj: Obj) -> dict[str, str]:
        return {path: short_hash(canonical(value), 24) for path, value in self._values(obj).items()}

    def _record(self, obj: Obj) -> Obj:
        """A record that cannot be read vouches for nothing."""
        try:
            record = orjson.loads(_annotations(obj).get(self._annotation, ""))
        except orjson.JSONDecodeError:
            return {}
        fields = dig(record, "fields")
        return fields if isinstance(fields, dict) and record.get("version") == _VERSION else {}


def _decoded(obj: Obj) -> Obj:
    """The server decodes and defaults a mutator's result before it shows it to a validator."""
    is_built_in = BUILT_IN_KINDS.of_object(obj).built_in
    decoded: Obj = as_stored(str(obj.get("kind")), obj) if is_built_in else _without_nulls(obj)
    return decoded


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _annotations(obj: Obj) -> Obj:
    annotations = dig(obj, "metadata", "annotations")
    return annotations if isinstance(annotations, dict) else {}


def _select(value: Any, path: Path, at: Path) -> Iterator[tuple[Path, Any]]:
    """List items go by their key, so that a sidecar put in front breaks nothing else."""
    if not path:
        yield at, value
        return
    fields = display_key(at, value) if isinstance(value, list) else None
    for slot in slots(value, path[0]):
        yield from _select(value[slot], path[1:], (*at, item_key(value[slot], fields) if fields else slot))
