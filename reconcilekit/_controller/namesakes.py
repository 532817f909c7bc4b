"""What the `finalize` of an earlier owner of the same name has left, under the names that this one's now yields.

Each `finalize` has a set of its own, so those objects are a stranger's to it, and would block the deletion.
"""

from typing import NamedTuple

from reconcilekit._api.wire import CONFIG_MAPS
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.selectors import Selector
from reconcilekit._ownership.intent import Intent
from reconcilekit._reconciler.engine import Engine
from reconcilekit._reconciler.intents import DesiredSet
from reconcilekit._sets import marks, members
from reconcilekit._sets.marks import ObjectSet
from reconcilekit._sets.policy import is_kept

_RUN_ONCE = (("batch", "Job"), ("", "Pod"))


class BesideNamesakes(NamedTuple):
    objects: list[Obj]  # to apply
    adopts: bool
    warnings: list[str]


def beside_namesakes(engine: Engine, desired: DesiredSet) -> BesideNamesakes:
    """An object that an update brings up to date is adopted. Any other stays, and ours gets another name."""
    ours, objects, warnings, has_stranger = desired.request.set, [], [], False
    adopted: list[ObjectRef] = []
    for ref, intent in desired.intents.items():
        objects.append(obj := intent.desired.source.copy())
        live = None if ref in desired.unserved else engine.api.get(desired.resources[ref], ref)
        if live is None or members.is_member(live, ours):
            continue
        if not _is_namesakes(engine, live, intent, ours):
            has_stranger = True
        elif _needs_a_new_object(live, intent):
            suffix, limit = marks.short_hash(ours.id.encode(), 8), intent.kind_info.longest_name(obj)
            name = obj["metadata"]["name"] = marks.readable_name(ref.name, suffix, limit)
            warnings.append(f"{ref} is from an earlier `finalize` and stays as it is. This one's is {name}")
        else:
            adopted.append(ref)
    adopts = bool(adopted) and not has_stranger  # adopting holds for the whole pass
    if adopts:
        names = ", ".join(map(str, adopted))
        warnings.append(
            f"Left by an earlier owner of the same name, and taken for this one's `finalize`: {names}"
        )
    return BesideNamesakes(objects, adopts, warnings)


def _is_namesakes(engine: Engine, live: Obj, intent: Intent, ours: ObjectSet) -> bool:
    set_id = marks.label(live, marks.SET_LABEL) or ""
    if not (marks.is_labelled(live, ours) and marks.has_member_hash(live, set_id)):
        return False
    if finalizes := marks.label(live, marks.FINALIZES_LABEL):
        return finalizes == ours.labels[marks.FINALIZES_LABEL]
    # Release 0.2.0 set no such label. But only a `finalize` leaves a member that has no owner and no record.
    return (
        (is_kept(live) or intent.kind_info.protected)
        and not marks.annotation(live, marks.OWNER_ANNOTATION)
        and not engine.api.list(CONFIG_MAPS, ours.namespace, Selector({marks.RECORD_LABEL: set_id}).text)
    )


def _needs_a_new_object(live: Obj, intent: Intent) -> bool:
    """Whether adopting would pass an old backup off as this owner's, or might overwrite another owner's."""
    is_made_once = (
        intent.ref[:2] in _RUN_ONCE
        or not intent.kind_info.built_in  # a snapshot, or the Backup of some other operator
        or intent.policy.create_only
        or live.get("immutable")
        or dig(live, "spec", "dataSourceRef")  # a clone of a claim
    )
    return bool(is_made_once or (intent.kind_info.data and not marks.label(live, marks.FINALIZES_LABEL)))
