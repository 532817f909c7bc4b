"""Finding what others added to the fields that a policy makes ours alone."""

from typing import Any

from reconcilekit._objects.paths import ABSENT, Obj, Path, lookup, slots
from reconcilekit._planning.diff import Edit
from reconcilekit._planning.drift import Finding, Sign, find_intrusions
from reconcilekit._planning.lists import item_key, pair_items
from reconcilekit._planning.ownership import Owners


def is_spared(path: Path, live: Obj, patterns: tuple[Path, ...]) -> bool:
    """Whether a path stands at, beneath or above a field that is left to others."""
    for pattern in patterns:
        value: Any = live
        for segment, wanted in zip(path, pattern, strict=False):
            if not set(slots(value, segment)) & set(slots(value, wanted)):
                break
            value = lookup(value, (segment,))
        else:
            return True
    return False


def intrusions_at(body: Any, live: Any, owners: Owners, pattern: Path, path: Path = ()) -> list[Finding]:
    if not pattern:
        if body is ABSENT and owners.others:
            return [Finding(Sign.INTRUDED, owners.managers, [Edit(path, live, ABSENT)])]
        return find_intrusions(body, live, owners, path)
    findings = []
    if isinstance(live, dict):
        stated = body if isinstance(body, dict) else {}
        for key in slots(live, pattern[0]):
            findings += intrusions_at(
                stated.get(key, ABSENT), live[key], owners.field(key), pattern[1:], (*path, key)
            )
    elif isinstance(live, list) and (fields := owners.key_fields()):
        items = body if isinstance(body, list) else []
        stated_at = dict(zip(pair_items(items, live, fields), items, strict=True))
        live_owners = owners.items(live, fields)
        for slot in slots(live, pattern[0]):
            if slot in stated_at or len(pattern) == 1:  # the inside of someone else's item is theirs
                place = (*path, item_key(live[slot], fields))
                findings += intrusions_at(
                    stated_at.get(slot, ABSENT), live[slot], live_owners[slot], pattern[1:], place
                )
    return findings
