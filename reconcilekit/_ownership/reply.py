"""Checking the server's reply against what we planned and sent."""

from collections.abc import Iterator
from typing import Any

from reconcilekit._diff.compare import Edit, find_edits, identical, item_key, merge_key
from reconcilekit._diff.managed_fields import FieldOwners
from reconcilekit._kinds.normalise import JOB_LABELS, SERVER_ANNOTATIONS
from reconcilekit._objects.paths import ABSENT, Obj, Path, lookup
from reconcilekit._ownership.intent import Intent
from reconcilekit._ownership.merge import Merge
from reconcilekit._ownership.verdict import content_of

_SERVERS_OWN = frozenset({"kubernetes.io/metadata.name", *JOB_LABELS, *SERVER_ANNOTATIONS})


def happened(before: Obj, after: Obj) -> list[Edit]:
    return find_edits(content_of(before), content_of(after))


def confirmed(edits: list[Edit], before: Obj, after: Obj) -> list[Edit]:
    """The edits at whose place something did change."""
    return [edit for edit in edits if not identical(lookup(before, edit.path), lookup(after, edit.path))]


def rewritten(intent: Intent, before: Obj | None, reply: Obj) -> list[Edit]:
    """What the server stored otherwise than we sent it, and the list items, labels and annotations it added.

    Any other added field cannot be told from a default.
    """
    if intent.policy.create_only and before:
        return []
    owners = FieldOwners.of(reply, intent.set.manager)
    # Our field set only tells the merge how lists are keyed. As ours, it would also remove fields.
    hints = owners.disowned()
    as_sent = Merge(built_in=intent.kind_info.built_in)(reply, intent.for_update(reply, owners), hints)
    altered = [edit for edit in find_edits(as_sent, reply) if edit.before is not ABSENT and edit.before]
    added = list(_unowned(content_of(reply), owners, ())) if owners.ours else []
    return altered + confirmed(added, before or {}, reply)


def _unowned(value: Any, owners: FieldOwners, path: Path) -> Iterator[Edit]:
    if owners.ours_whole or owners.theirs_whole:
        return
    if isinstance(value, dict):
        is_marks = path[-2:] in (("metadata", "labels"), ("metadata", "annotations"))
        for key in sorted(owners.except_our_scalars(value)):
            if type(value[key]) in (dict, list):
                yield from _unowned(value[key], owners.field(key), (*path, key))
            elif is_marks and key not in _SERVERS_OWN and not owners.field(key).others:
                yield Edit((*path, key), ABSENT, value[key])
    elif fields := owners.key_fields() or merge_key(path, value):
        for item, here in zip(value, owners.items(value, fields), strict=True):
            place = (*path, item_key(item, fields))
            if here.ours is not None:
                yield from _unowned(item, here, place)
            elif not here.others:
                yield Edit(place, ABSENT, item)
