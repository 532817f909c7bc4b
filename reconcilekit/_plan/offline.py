"""Plans made from values alone, with no cluster."""

from binascii import b2a_base64
from collections.abc import Iterable
from typing import Any

from reconcilekit._diff.compare import contains, find_edits
from reconcilekit._diff.managed_fields import NOBODY, FieldOwners, has_plain_entries, without_entries
from reconcilekit._kinds.normalise import secret
from reconcilekit._kinds.table import SECRET, Kinds
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.plain import to_plain
from reconcilekit._objects.reading import CLUSTER_SCOPED, Source, as_list, repeated, sources
from reconcilekit._ownership.intent import carry, keep_appended
from reconcilekit._ownership.merge import Merge
from reconcilekit._plan.action import Action, creation_changes, object_changes
from reconcilekit._plan.rollout import ROLLING, update_rolls
from reconcilekit._sets.desired import Desired


def between(previous: Iterable[Any], desired: Iterable[Any], namespace: str, kinds: Kinds) -> list[Action]:
    before = {ref: _placed(source, ref, kinds) for ref, source in _by_ref(previous, namespace).items()}
    actions = []
    for ref, source in _by_ref(desired, namespace).items():
        new, old = _placed(source, ref, kinds), before.pop(ref, None)
        if old is None:
            actions.append(_creation(new, ref))
        elif not new.policy.create_only and (
            changes := object_changes(find_edits(old.body, new.body), ref.kind)
        ):
            rolls = ref[:2] in ROLLING and update_rolls(ref, old.at_creation, _updated(old, new))
            actions.append(Action("update", ref, new.api_version, "intent", changes, rolls_pods=rolls))
    deletions = [Action("delete", ref, old.api_version, "removed") for ref, old in before.items()]
    return _ordered(actions, kinds) + _ordered(deletions, kinds)[::-1]


def _updated(old: Desired, new: Desired) -> Obj:
    """`new`, with the values of `old` that an update leaves as they are."""
    body = new.body
    for path in (*new.left_to_others, *new.kind_info.handed_over):
        body = carry(body, old.at_creation, NOBODY, path, atomic=True)
    return body


def against(live: Iterable[Any], desired: Iterable[Any], namespace: str, kinds: Kinds) -> list[Action]:
    live, desired = as_list(live), as_list(desired)
    if not kinds.has_user_code:
        live, desired = _without_settled(live, desired, namespace)
    present = _by_ref(live, namespace)
    elsewhere = _only_namesakes(present)
    actions = []
    for ref, source in _by_ref(desired, namespace).items():
        if ref not in present and not ref.namespace:
            # The server gave it a namespace. With one such object there is no doubt which.
            ref = elsewhere.get(ref) or ref
        if ref in present:
            actions += _update(present[ref], source, ref, kinds)
        else:
            actions.append(_creation(_placed(source, ref, kinds), ref))
    return _ordered(actions, kinds)


def _update(found: Source, source: Source, ref: ObjectRef, kinds: Kinds) -> list[Action]:
    if not kinds.has_user_code:
        source.given = _without_settled_bulk(found.given, source.given)
    desired = _placed(source, ref, kinds)
    if desired.policy.create_only:
        return []
    metadata = found.given["metadata"]
    with found:
        fields = {
            name: value for name, value in found.given.items() if name in desired.body or name == "stringData"
        }
        live = to_plain(without_entries(fields))
        if ref[:2] == SECRET and live.get("stringData"):
            secret(live)
        owners = FieldOwners.of(found.given if has_plain_entries(found.given) else found.copy(), None)
    live["apiVersion"] = desired.api_version
    if ref.namespace:
        live["metadata"]["namespace"] = ref.namespace
    body = desired.without_alias(keep_appended(desired.body, live, desired.kind_info.appended))
    merged = Merge(built_in=desired.kind_info.built_in)(live, body, owners)
    changes = object_changes(find_edits(live, merged), ref.kind)
    if not changes:
        return []
    uid, version = metadata.get("uid"), metadata.get("resourceVersion")
    with found:
        rolls = ref[:2] in ROLLING and update_rolls(
            ref, live | to_plain({"status": found.given.get("status")}), merged
        )
    return [Action("update", ref, desired.api_version, "differs", changes, (), uid, version, rolls)]


def _by_ref(objects: Iterable[Any], namespace: str) -> dict[ObjectRef, Source]:
    found: dict[ObjectRef, Source] = {}
    for source in sources(objects):
        ref = source.ref()
        if ref[:2] in CLUSTER_SCOPED:
            ref = ref._replace(namespace="")
        elif namespace and not ref.namespace:
            ref = ref._replace(namespace=namespace)
        if found.setdefault(ref, source) is not source:
            raise repeated(ref, found[ref], source)
    return found


def _only_namesakes(refs: Iterable[ObjectRef]) -> dict[ObjectRef, ObjectRef | None]:
    found: dict[ObjectRef, ObjectRef | None] = {}
    for ref in refs:
        bare = ref._replace(namespace="")
        found[bare] = None if bare in found else ref
    return found


def _placed(source: Source, ref: ObjectRef, kinds: Kinds) -> Desired:
    desired = Desired(source, kinds)
    desired.place_in(ref.namespace)
    return desired


def _creation(desired: Desired, ref: ObjectRef) -> Action:
    return Action("create", ref, desired.api_version, "missing", creation_changes(desired))


def _ordered(actions: list[Action], kinds: Kinds) -> list[Action]:
    return sorted(actions, key=lambda action: kinds.position(action.ref))


# A shortcut: skip the desired objects that the live ones contain literally, without copying or normalising
# them. Any other object is compared in full, which gives the same plan.


def _without_settled(live: list[Any], desired: list[Any], namespace: str) -> tuple[list[Any], list[Any]]:
    """What is left to compare. A skipped object leaves None, so that errors number the rest rightly."""
    try:
        namesakes: dict[tuple[str, str], dict[str, list[Any]]] = {}
        for obj in live:
            metadata = obj["metadata"]
            homes = namesakes.setdefault((obj["kind"], metadata["name"]), {})
            homes.setdefault(metadata.get("namespace") or "", []).append(obj)
        left, relevant, seen = list(desired), {}, set()
        for position, obj in enumerate(desired):
            metadata = obj["metadata"]
            name, home = (obj["kind"], metadata["name"]), metadata.get("namespace") or namespace
            homes = namesakes.get(name, {})
            found = (
                homes.get(home)
                or homes.get("")
                or (not home and [o for each in homes.values() for o in each])
                or ()
            )
            identity = id(found[0]) if found else (name, home)
            if identity in seen or "items" in obj:
                return live, desired
            seen.add(identity)
            if len(found) == 1 and contains(
                found[0], obj if "stringData" not in obj else _stored_secret(obj)
            ):
                left[position] = None
            else:
                relevant.update({id(candidate): candidate for candidate in found})
    except (TypeError, KeyError, AttributeError, ValueError):  # models, lists or bad input
        return live, desired
    return list(relevant.values()), left


def _stored_secret(obj: dict[str, Any]) -> dict[str, Any]:
    stored = dict(obj)
    texts = stored.pop("stringData").items()
    stored["data"] = obj.get("data", {}) | {
        key: b2a_base64(text.encode(), newline=False).decode() for key, text in texts
    }
    return stored if obj["kind"] == "Secret" else obj


def _without_settled_bulk(live: dict[str, Any], desired: dict[str, Any]) -> dict[str, Any]:
    """A change of labels is no reason to copy a large spec."""
    settled = [
        name for name in ("spec", "data") if name in desired and contains(live.get(name), desired[name])
    ]
    return {name: value for name, value in desired.items() if name not in settled} if settled else desired
