"""Checking the server's reply against what we planned and sent."""

from reconcilekit._objects.paths import ABSENT, Obj, Path, lookup
from reconcilekit._planning.diff import Edit, find_edits
from reconcilekit._planning.equality import identical
from reconcilekit._planning.intent import Intent
from reconcilekit._planning.merge import Merge
from reconcilekit._planning.ownership import Owners

# Up to this many edits, looking each one up is cheaper than a diff.
_FEW = 16


def confirmed(edits: list[Edit], before: Obj, after: Obj) -> list[Edit]:
    """The edits at whose place something did change."""
    if len(edits) <= _FEW:
        return [edit for edit in edits if not identical(lookup(before, edit.path), lookup(after, edit.path))]
    happened = {edit.path for edit in find_edits(before, after)}
    touched: set[Path] = {path[:length] for path in happened for length in range(1, len(path) + 1)}
    return [
        edit
        for edit in edits
        if edit.path in touched or not identical(lookup(before, edit.path), lookup(after, edit.path))
    ]


def rewritten(intent: Intent, reply: Obj) -> list[Edit]:
    """The fields that the server stored otherwise than we sent them. What it only added is not among them."""
    if intent.policy.create_only:
        return []
    owners = Owners.of(reply, intent.set.manager)
    ours = Merge(built_in=intent.traits.built_in)(
        reply, intent.for_update(reply, owners), Owners(None, _as_others(owners))
    )
    return [
        edit
        for edit in find_edits(ours, reply)
        if edit.before is not ABSENT and (edit.before or edit.reorder)
    ]


def _as_others(owners: Owners) -> list[tuple[str, Obj]]:
    """Our field set as a hint to the schema only, so that nothing counts as given up."""
    return [*owners.others, ("", owners.ours or {})] if owners.ours else list(owners.others)
