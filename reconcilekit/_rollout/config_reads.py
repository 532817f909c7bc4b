"""Telling a change that someone made to a Secret or ConfigMap which a function reads from one that the release made."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from reconcilekit._api.wire import Resource
from reconcilekit._objects.identity import ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._sets import marks, members

Key = tuple[str, str]  # a namespace and a name
Stamp = tuple[
    str | None, Hashable
]  # the intent behind one of the owner's own children, and a hash of the values
# By each query of a visit: a stamp of each object that it found.
ConfigReads = Mapping[Any, Mapping[Key, Stamp]]


def is_config(resource: Resource) -> bool:
    return resource.api_version == "v1" and resource.kind in ("Secret", "ConfigMap")


def stamps_of(found: list[Obj], owner_uid: str) -> dict[Key, Stamp]:
    return {ref_of(each)[2:]: _stamp(each, owner_uid) for each in found}


def changed_keys(earlier: ConfigReads, later: ConfigReads, *, with_new: bool) -> Iterator[tuple[Any, Key]]:
    """Each with the query that found it. `with_new` also counts the objects that have appeared."""
    for query, now in later.items():
        if (before := earlier.get(query, now)) == now:
            continue
        for key in (before.keys() | now.keys()) if with_new else before:
            (old_intent, old), (new_intent, new) = (each.get(key, (None, None)) for each in (before, now))
            if old_intent == new_intent and old != new:
                yield query, key


def _stamp(live: Obj, owner_uid: str) -> Stamp:
    """We write a child's values ourselves, and mend them. Only a generated value is the user's to rotate."""
    values = (live.get("data") or {}) | (live.get("binaryData") or {})
    if marks.annotation(live, marks.OWNER_ANNOTATION) != owner_uid:
        return None, hash(frozenset(values.items()))
    generated = frozenset((key, values[key]) for key in members.generated_keys(live))
    return marks.annotation(live, marks.DIGEST_ANNOTATION) or "", hash(generated)
