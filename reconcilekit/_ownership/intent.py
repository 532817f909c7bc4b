"""A desired object as a member of its set: marked, digested and ready to send."""

import copy
import hashlib
import secrets
from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from reconcilekit._diff.compare import contains, display_key, item_key, nano_units, pair_items
from reconcilekit._diff.managed_fields import NOBODY, FieldOwners
from reconcilekit._kinds.table import SECRET
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import controller_of
from reconcilekit._objects.paths import (
    ABSENT,
    EVERY,
    Obj,
    Path,
    Segment,
    format_path,
    lookup,
    maps_in,
    remove,
    slots,
)
from reconcilekit._objects.plain import canonical, clone
from reconcilekit._sets import lifetimes, marks, members
from reconcilekit._sets.desired import Desired
from reconcilekit._sets.marks import ENTRIES_ANNOTATION, ObjectSet, annotation

_REPLACES = ("metadata", "annotations", marks.REPLACES_ANNOTATION)
_PROCESS_KEY = secrets.token_bytes(32)


def private_hash(content: bytes) -> bytes:
    """For comparing in this process only. Without the key, a short password cannot be guessed from it."""
    return hashlib.blake2b(content, key=_PROCESS_KEY, digest_size=16).digest()


class Intent:
    """`digest` is stored, and leaves a Secret's values out. `token` covers them, and stays in memory."""

    __slots__ = (
        "_keeps_generated",
        "_marks",
        "body",
        "desired",
        "digest",
        "initial_marks",
        "is_kept",
        "kind_info",
        "needed_by",
        "outlives_set",
        "policy",
        "ref",
        "set",
        "token",
    )

    def __init__(
        self,
        desired: Desired,
        object_set: ObjectSet,
        *,
        delete_protected: bool,
        keep: bool = False,
        needed_by: frozenset[str] = frozenset(),
    ) -> None:
        self.desired, self.set = desired, object_set
        self.ref, self.policy, self.kind_info = desired.ref, desired.policy, desired.kind_info
        self._marks: Obj = {"labels": object_set.labels}
        self.initial_marks: dict[str, str] = {}  # annotations that are set at creation only
        self.is_kept, self.needed_by = keep or self.policy.keep, needed_by
        has_claims = bool(needed_by - {lifetimes.FINALIZE})
        self.outlives_set = self.is_kept or has_claims or (self.kind_info.protected and not delete_protected)
        parent = object_set.owner
        if parent and parent.can_own(self.ref.namespace) and not (self.outlives_set or needed_by):
            self._marks["ownerReferences"] = self._references(parent.reference())
        self._marks["annotations"] = {marks.MEMBER_ANNOTATION: marks.member_hash(object_set.id, self.ref)}
        if needed_by:
            self._marks["annotations"][lifetimes.NEEDED_BY_ANNOTATION] = lifetimes.as_text(needed_by)
        if self.kind_info.appended and (entries := our_entries(desired.body, self.kind_info.appended)):
            self._marks["annotations"][marks.ENTRIES_ANNOTATION] = entries

        digested = self.marked(desired.body)
        values = digested.get("data") if self.is_secret else None
        if values:
            digested["data"] = sorted(values)
        self.digest = "v1:" + marks.short_hash(canonical(digested))
        self.token = self.digest + private_hash(canonical(values)).hex() if values else self.digest
        self._marks["annotations"][marks.DIGEST_ANNOTATION] = self.digest
        if parent:  # outside the digest, so that a member without it needs no write
            self._marks["annotations"][marks.OWNER_ANNOTATION] = parent.uid
            self.token += parent.uid  # what is settled for one owner is not for its namesake
        self.body = self.marked(desired.body)
        self._keeps_generated = self.is_secret and (has_claims or not delete_protected)

    @property
    def is_secret(self) -> bool:
        return self.ref[:2] == SECRET

    @property
    def is_collected(self) -> bool:
        """Whether deleting the owner deletes it."""
        return "ownerReferences" in self._marks

    @property
    def wave(self) -> tuple[int, int]:
        """When it is applied: its stage, and then the order of its kind."""
        return self.policy.stage, self.kind_info.order

    def marked(self, obj: Obj) -> Obj:
        stated, ours = obj["metadata"], self._marks
        metadata = stated | ours
        metadata["labels"] = stated.get("labels", {}) | ours["labels"]
        metadata["annotations"] = stated.get("annotations", {}) | ours["annotations"]
        return obj | {"metadata": metadata}

    def with_initial_marks(self, annotations: dict[str, str]) -> "Intent":
        marked = copy.copy(self)
        marked.initial_marks = self.initial_marks | annotations
        return marked

    def for_creation(self) -> Obj:
        body = self.marked(self.desired.at_creation)
        body["metadata"]["annotations"] |= self.initial_marks
        return self.desired.with_generated(body)

    @property
    def kept_by_recreate(self) -> tuple[Path, ...]:
        return (*self.desired.left_to_others, *self.kind_info.handed_over, *self.kind_info.grows, _REPLACES)

    def for_recreation(self, old: Obj) -> Obj:
        """The body for a recreate, with the old values of the fields that we leave to others, such as replicas."""
        body = self.marked(self.desired.body)
        body["metadata"]["annotations"] |= self.initial_marks
        body = _without_grown(body, old, self.kind_info.grows)
        for path in self.kept_by_recreate:
            body = carry(body, old, NOBODY, path, atomic=True)
        return keep_appended(body, old, self.kind_info.appended)

    def for_update(self, live: Obj, owners: FieldOwners) -> Obj:
        """What to apply over `live`. It is `body` itself unless it depends on what is live."""
        shared_sizes = [path for path in self.kind_info.grows if not _is_only_ours(owners, path)]
        body = _without_grown(self.body, live, shared_sizes)
        for path in (*self.desired.left_to_others, *self.kind_info.handed_over):
            body = carry(body, live, owners, path)
        if self.kind_info.is_workload and marks.annotation(live, marks.REPLACES_ANNOTATION):
            body = carry(body, live, owners, _REPLACES)
        if self._keeps_generated:
            body = self._with_retired_keys(body, live, owners)
        return self.desired.with_generated(keep_appended(body, live, self.kind_info.appended), live)

    def _with_retired_keys(self, body: Obj, live: Obj, owners: FieldOwners) -> Obj:
        """A generated value stays when its key is no longer desired: a rollback may want it again."""
        retired = sorted(members.generated_keys(live) - {*self.policy.generate, *self.body.get("data", ())})
        if not retired:
            return body
        for key in retired:
            body = carry(body, live, owners, ("data", key))
        annotations = body["metadata"]["annotations"] | {marks.GENERATED_ANNOTATION: ", ".join(retired)}
        return body | {"metadata": body["metadata"] | {"annotations": annotations}}

    def _references(self, ours: Obj) -> list[Obj]:
        stated = maps_in(self.desired.body["metadata"].get("ownerReferences"))
        others = [reference for reference in stated if reference.get("uid") != ours["uid"]]
        if controller_of({"metadata": {"ownerReferences": others}}):
            with self.desired.source:
                raise InputError(f"metadata.ownerReferences: names another controller than {self.set}")
        return [*others, ours]


def _is_only_ours(owners: FieldOwners, path: Path) -> bool:
    owners = owners.at(path)
    return owners.ours is not None and not owners.others


def _without_grown(body: Obj, live: Obj, paths: Iterable[Path]) -> Obj:
    """`body`, less the sizes that are larger in `live`. They cannot shrink, so they stay with who grew them."""
    for path in paths:
        wanted, present = (nano_units(lookup(obj, path)) for obj in (body, live))
        if wanted is not None and present is not None and present > wanted:
            body = clone(body)
            remove(body, path)
            for length in range(len(path) - 1, 1, -1):  # an empty map would claim all that is in it
                if lookup(body, path[:length]) == {}:
                    remove(body, path[:length])
    return body


# Fields that we share with others: those that we leave to them, and lists that they append to.


def carry(body: Any, live: Any, owners: FieldOwners, path: Path, atomic: bool = False) -> Any:
    """`body`, with the live values at `path` that an apply without them would remove.

    Those are the ones that we still own, and all inside a value that is replaced whole. `body` is not
    changed, and is itself the result when there is nothing to carry.
    """
    if not path:
        is_whole = body is ABSENT and (atomic or owners.ours is not None)
        return live if is_whole else _both(body, live, owners, atomic)
    atomic = atomic or owners.theirs_whole or (owners.ours_whole and not owners.others)
    if isinstance(live, dict) and (body is ABSENT or isinstance(body, dict)):
        stated = {} if body is ABSENT else body
        carried = {
            key: value
            for key in slots(live, path[0])
            if (value := carry(stated.get(key, ABSENT), live[key], owners.field(key), path[1:], atomic))
            is not stated.get(key, ABSENT)
        }
        return stated | carried if carried else body
    if isinstance(live, list) and isinstance(body, list):
        return _carry_items(body, live, owners, path, atomic)
    return body


def _both(body: Any, live: Any, owners: FieldOwners, atomic: bool) -> Any:
    """`body` plus the live keys that we own. Its own keys win, such as our marks among ignored annotations."""
    if not isinstance(body, dict) or not isinstance(live, dict):
        return body
    ours = {
        key: value
        for key, value in live.items()
        if key not in body and (atomic or owners.field(key).ours is not None)
    }
    return ours | body if ours else body


def _carry_items(
    body: list[Any], live: list[Any], owners: FieldOwners, path: Path, atomic: bool
) -> list[Any]:
    fields = owners.key_fields() or display_key((), body, live)
    pairs = pair_items(body, live, fields) if fields else range(len(body))
    stated_at = {match: index for index, match in enumerate(pairs)}
    live_owners = owners.items(live, fields) if fields else [NOBODY] * len(live)
    items = list(body)
    for slot in slots(live, path[0]):
        if slot in stated_at:
            index = stated_at[slot]
            items[index] = carry(body[index], live[slot], live_owners[slot], path[1:], atomic)
        elif len(path) == 1 and (atomic or live_owners[slot].ours is not None):
            items.append(live[slot])
    unchanged = len(items) == len(body) and all(new is old for new, old in zip(items, body, strict=True))
    return body if unchanged else items


def our_entries(body: Obj, paths: tuple[Path, ...]) -> str | None:
    """A record of our entries, which later tells one that we dropped from one that the platform added.

    A path with `[*]` records the first item's list. An item whose list differs is recorded under its own path.
    """
    entries = {}
    for path in paths:
        if usual := lookup(body, path, None):
            entries[format_path(path)] = usual
        if EVERY in path:
            entries |= {
                format_path(place): found or []
                for place, found in _stated_lists(body, path, ())
                if (found or []) != (usual or [])
            }
    return canonical(entries).decode() if entries else None


def _stated_lists(value: Any, rest: Path, place: Path) -> Iterator[tuple[Path, Any]]:
    if EVERY not in rest:
        yield (*place, *rest), lookup(value, rest, None)
        return
    for slot in slots(value, rest[0]):
        yield from _stated_lists(value[slot], rest[1:], _step(place, rest[0], value, slot))


def _step(place: Path, segment: Segment, container: Any, slot: Any) -> Path:
    """`place` one level further down, with `[*]` replaced by what names the item."""
    if segment is not EVERY:
        return (*place, segment)
    fields = display_key(place, container) if isinstance(container, list) else None
    return (*place, item_key(container[slot], fields) if fields else slot)


def keep_appended(body: Obj, live: Obj, paths: tuple[Path, ...]) -> Obj:
    """`body`, with the entries that others added to these lists. It is `body` itself if there are none."""
    for path in paths:
        owners = FieldOwners.of(live, None)
        # Without managedFields, anything might be replaced whole.
        body = _Appended(live, path).keep(body, live, owners, path, (), replaced=not owners.others)
    return body


class _Appended:
    """Walks the body and the live object side by side, down to the lists that one path selects."""

    def __init__(self, live: Obj, path: Path) -> None:
        self._path = path
        try:
            record = orjson.loads(annotation(live, ENTRIES_ANNOTATION) or "{}")
        except ValueError:
            record = {}
        self._record: Obj = record if isinstance(record, dict) else {}

    def keep(
        self, body: Any, live: Any, owners: FieldOwners, rest: Path, place: Path, *, replaced: bool
    ) -> Any:
        """`replaced` says that we state an atomic value around this one, so an apply would drop the list."""
        if not rest:
            return self._merged(body, live, place, replaced) if isinstance(live, list) else body
        replaced = replaced or (body is not ABSENT and owners.theirs_whole)
        if isinstance(live, dict) and (body is ABSENT or isinstance(body, dict)):
            pairs = [(key, key, owners.field(key)) for key in slots(live, rest[0])]
        elif isinstance(live, list) and isinstance(body, list):
            pairs = _paired_items(body, live, owners, rest, place)
        else:
            return body
        kept = body
        for ours, theirs, inner in pairs:
            stated = lookup(body, (ours,))
            below = _step(place, rest[0], live, theirs)
            value = self.keep(stated, live[theirs], inner, rest[1:], below, replaced=replaced)
            if value is not stated:
                kept = {} if kept is ABSENT else kept.copy() if kept is body else kept
                kept[ours] = value
        return kept

    def _merged(self, stated: Any, present: list[Any], place: Path, replaced: bool) -> Any:
        recorded = self._record.get(format_path(place), self._record.get(format_path(self._path)))
        earlier = recorded if isinstance(recorded, list) else []
        wanted = [] if stated is ABSENT else stated
        if not isinstance(wanted, list) or (stated is ABSENT and not earlier and not replaced):
            return stated
        theirs = [item for item in present if not any(contains(item, ours) for ours in (*wanted, *earlier))]
        if not theirs:
            return stated
        has_all_ours = len(present) == len(theirs) + len(wanted) and all(
            any(contains(item, ours) for item in present) for ours in wanted
        )
        return present if has_all_ours else wanted + theirs


def _paired_items(
    body: list[Any], live: list[Any], owners: FieldOwners, rest: Path, place: Path
) -> list[tuple[Any, Any, FieldOwners]]:
    """For each item that `rest` starts with: its index in the body, its index in `live`, and its owners."""
    fields = owners.key_fields() or display_key(place, body, live)
    matches = pair_items(body, live, fields) if fields else _pair_unnamed(body, live, rest[1:])
    live_owners = owners.items(live, fields) if fields else [NOBODY] * len(live)
    return [
        (index, match, live_owners[match])
        for index in slots(body, rest[0])
        if (match := matches[index]) is not None
    ]


def _pair_unnamed(body: list[Any], live: list[Any], inner: Path) -> list[int | None]:
    """Pair the items that agree in their other fields first, then the rest in order."""
    free = list(range(len(live)))
    pairs: list[int | None] = []
    for item in body:
        outside = {key: item[key] for key in item if (key,) != inner[:1]} if isinstance(item, dict) else item
        match = next((index for index in free if contains(live[index], outside)), None)
        if match is not None:
            free.remove(match)
        pairs.append(match)
    rest = iter(free)
    return [next(rest, None) if match is None else match for match in pairs]
