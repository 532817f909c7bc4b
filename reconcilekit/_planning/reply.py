"""Checking the server's reply against what we planned and sent."""

from reconcilekit._objects.paths import ABSENT, Obj, lookup
from reconcilekit._planning.diff import Edit, find_edits
from reconcilekit._planning.equality import identical
from reconcilekit._planning.intent import Intent
from reconcilekit._planning.merge import Merge
from reconcilekit._planning.outline import content_of
from reconcilekit._planning.ownership import Owners


def happened(before: Obj, after: Obj) -> list[Edit]:
    return find_edits(content_of(before), content_of(after))


def confirmed(edits: list[Edit], before: Obj, after: Obj) -> list[Edit]:
    """The edits at whose place something did change."""
    return [edit for edit in edits if not identical(lookup(before, edit.path), lookup(after, edit.path))]


def rewritten(intent: Intent, reply: Obj) -> list[Edit]:
    """The fields that the server stored otherwise than we sent them. What it only added is not among them."""
    if intent.policy.create_only:
        return []
    owners = Owners.of(reply, intent.set.manager)
    # Our field set serves only as a hint to the schema here, so that nothing counts as given up.
    hints = Owners(None, [*owners.others, ("", owners.ours)] if owners.ours else owners.others)
    as_sent = Merge(built_in=intent.traits.built_in)(reply, intent.for_update(reply, owners), hints)
    return [edit for edit in find_edits(as_sent, reply) if edit.before is not ABSENT and edit.before]
