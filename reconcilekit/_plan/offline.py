"""Plans made from values alone, with no cluster."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

from reconcilekit._diff.compare import Edit, contains, find_edits, identical
from reconcilekit._diff.managed_fields import (
    NOBODY,
    FieldOwners,
    appliers_of,
    has_plain_entries,
    without_entries,
)
from reconcilekit._kinds.normalise import normalise_pod, secret
from reconcilekit._kinds.table import CRD, SECRET, Kinds
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.hiding import Names, concealing
from reconcilekit._objects.identity import ObjectRef, controller_of
from reconcilekit._objects.paths import ABSENT, Obj, lookup
from reconcilekit._objects.plain import to_plain
from reconcilekit._objects.reading import CLUSTER_SCOPED, Source, repeated, sources, usable_copies
from reconcilekit._ownership.intent import carry, keep_appended
from reconcilekit._ownership.merge import Merge
from reconcilekit._plan.action import Action, creation_changes, object_changes
from reconcilekit._plan.rollout import ROLLING, with_fate_of_pods
from reconcilekit._sets import marks
from reconcilekit._sets.desired import Desired


def between(previous: Iterable[Any], desired: Iterable[Any], namespace: str, kinds: Kinds) -> list[Action]:
    earlier, wanted = _by_ref(previous, namespace), _by_ref(desired, namespace)
    with _concealing(earlier, wanted):
        return _between(earlier, wanted, kinds)


def _concealing(*groups: dict[ObjectRef, Source]) -> AbstractContextManager[None]:
    """Most objects are never copied, so only those that may be Secrets are searched for values."""
    given = [source.given for group in groups for source in group.values()]
    secrets = [obj for obj in given if obj.get("kind") == "Secret" or _has_string_data(obj)]
    return concealing(partial(usable_copies, secrets), Names(partial(usable_copies, given)))


def _has_string_data(obj: Obj) -> bool:
    return "stringData" in obj or (type(spec := obj.get("spec")) is dict and "stringData" in spec)


def _between(earlier: dict[ObjectRef, Source], wanted: dict[ObjectRef, Source], kinds: Kinds) -> list[Action]:
    before = {ref: _placed(source, ref, kinds) for ref, source in earlier.items()}
    actions = []
    for ref, source in wanted.items():
        new, old = _placed(source, ref, kinds), before.pop(ref, None)
        if old is None:
            actions.append(_creation(new, ref))
        elif not new.policy.create_only and (
            changes := object_changes(find_edits(old.body, new.body), ref.kind)
        ):
            action = Action("update", ref, new.api_version, "intent", changes)
            if ref[:2] in ROLLING:
                action = with_fate_of_pods(action, old.at_creation, _updated(old, new))
            actions.append(action)
    deletions = [Action("delete", ref, old.api_version, "removed") for ref, old in before.items()]
    return _ordered(actions, kinds) + _ordered(deletions, kinds)[::-1]


def _updated(old: Desired, new: Desired) -> Obj:
    """`new`, with the values of `old` that an update leaves as they are."""
    body = new.body
    for path in (*new.left_to_others, *new.kind_info.handed_over):
        body = carry(body, old.at_creation, NOBODY, path, atomic=True)
    return body


def against(
    live: Iterable[Any], desired: Iterable[Any], namespace: str, kinds: Kinds, manager: str | None
) -> list[Action]:
    present = _by_ref(live, namespace)
    elsewhere = _only_namesakes(present)
    actions = []
    wanted = _by_ref(desired, namespace)
    with _concealing(present, wanted):
        for ref, source in wanted.items():
            if ref not in present and not ref.namespace:
                # The server gave it a namespace. With one such object there is no doubt which.
                ref = elsewhere.get(ref) or ref
            if ref in present:
                actions += _update(present[ref], source, ref, kinds, manager)
            else:
                actions.append(_creation(_placed(source, ref, kinds), ref))
    return _ordered(actions, kinds)


def _update(found: Source, source: Source, ref: ObjectRef, kinds: Kinds, manager: str | None) -> list[Action]:
    if ref[:2] == CRD and not kinds.of(*CRD).has_user_code:
        found.given, source.given = _without_equal_schemas(found.given, source.given)
    with found:
        managed = found.given if has_plain_entries(found.given) else found.copy()
    desired = _placed(source, ref, kinds)
    manager = manager or _sole_applier(managed, desired.body)
    owners = FieldOwners.of(managed, manager)
    if desired.policy.create_only or _is_settled(managed, owners, desired):
        return []
    metadata = found.given["metadata"]
    with found:
        fields = {
            name: value
            for name, value in found.given.items()
            if name in desired.body
            or name == "stringData"
            or (name != "status" and owners.field(name).ours is not None)
        }
        live = to_plain(without_entries(fields))
        if ref[:2] == SECRET and live.get("stringData"):
            secret(live)
    if desired.kind_info.pod is not None and not owners.ours:
        with suppress(InputError):  # a create stores a repeated `env` name, which normalising drops
            normalise_pod(lookup(live, desired.kind_info.pod), desired.kind_info.pod)
    live["apiVersion"] = desired.api_version
    if ref.namespace:
        live["metadata"]["namespace"] = ref.namespace
    body = keep_appended(desired.body, live, desired.kind_info.appended)
    body = _with_what_stays(body, live, owners, desired) if owners.ours else desired.without_alias(body)
    merge = Merge(built_in=desired.kind_info.built_in)
    merged = merge(live, body, owners)
    if not (edits := find_edits(live, merged)):
        return []
    if owners.ours:
        stated, by_value = source.copy(), find_edits(live, merge(live, body, owners.disowned()))
        edits = [edit for edit in edits if not _is_placeholder(edit, stated) or edit in by_value]
    changes = object_changes(edits, ref.kind)
    if not changes:
        return []
    uid, version = metadata.get("uid"), metadata.get("resourceVersion")
    action = Action("update", ref, desired.api_version, "differs", changes, (), uid, version)
    if ref[:2] not in ROLLING:
        return [action]
    with found:
        return [with_fate_of_pods(action, live | to_plain({"status": found.given.get("status")}), merged)]


def _sole_applier(live: Obj, body: Obj) -> str | None:
    """The one manager that applied all that `body` shares with `live`. It is taken to be the caller."""
    found = []
    for manager in appliers_of(live):
        owners = FieldOwners.of(live, manager)
        # If nothing is shared, only a manager that is alone can have made the object.
        if not owners.others or set(_ownership(body, owners)) == {True}:
            found.append(manager)
    return found[0] if len(found) == 1 else None


def _ownership(value: Any, owners: FieldOwners) -> Iterator[bool]:
    """For each field of `value` that has a manager, whether we are one."""
    if owners.ours is None and not owners.others:
        return
    if isinstance(value, dict) and value and not (owners.ours_whole or owners.theirs_whole):
        for name, item in value.items():
            yield from _ownership(item, owners.field(name))
    elif isinstance(value, list) and (fields := owners.key_fields()) is not None:
        for item, item_owners in zip(value, owners.items(value, fields), strict=True):
            yield from _ownership(item, item_owners)
    elif value != {}:
        yield owners.ours is not None


def _with_what_stays(body: Obj, live: Obj, owners: FieldOwners, desired: Desired) -> Obj:
    """`body`, with what the manager owns and would not remove. Of a set's member, that includes its marks."""
    paths = list(desired.left_to_others)
    if marks.annotation(live, marks.MEMBER_ANNOTATION):
        paths += desired.kind_info.handed_over
        body = body | {"metadata": _with_marks(body, live, owners.field("metadata"))}
    for path in paths:
        body = carry(body, live, owners, path)
    return body


def _with_marks(body: Obj, live: Obj, owners: FieldOwners) -> Obj:
    """The metadata of `body`, with the labels, annotations and owner reference that make `live` a member."""
    metadata = dict(body["metadata"])
    for field, names in (("labels", marks.LABELS), ("annotations", marks.ANNOTATIONS)):
        present = live["metadata"].get(field)
        if isinstance(present, dict) and (ours := owners.field(field).ours_among(present.keys() & names)):
            metadata[field] = {name: present[name] for name in ours} | metadata.get(field, {})
    if (reference := controller_of(live)) and not controller_of(body):
        metadata["ownerReferences"] = [*metadata.get("ownerReferences", []), reference]
    return metadata


def _is_placeholder(edit: Edit, stated: Obj) -> bool:
    """A manager that applies `clusterIP: ""` owns what the server fills in, and has not given it up."""
    return (edit.before is None and edit.after is ABSENT) or lookup(stated, edit.path) in ("", 0)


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


def _is_settled(live: Obj, owners: FieldOwners, desired: Desired) -> bool:
    """Whether an apply would add, change and remove nothing. False leaves the answer to a merge."""
    if "stringData" in live or not contains(live, desired.body):
        return False
    return not owners.ours or owners.is_all_ours_in(_with_what_stays(desired.body, live, owners, desired))


def _without_equal_schemas(live: Obj, crd: Obj) -> tuple[Obj, Obj]:
    """Schemas are most of the bulk of real manifests, and normalising neither checks nor adds to them."""
    # Neither side has been held to the limits yet. What a server stored is within them, and so is its equal.
    if live["metadata"].get("resourceVersion"):
        with suppress(KeyError, TypeError, RecursionError):  # copying the objects says what is wrong
            (bare_live, old), (bare_crd, new) = _split_schemas(live), _split_schemas(crd)
            if identical(old, new):
                return bare_live, bare_crd
    return live, crd


def _split_schemas(crd: Obj) -> tuple[Obj, list[Any]]:
    """The CRD with empty schemas, and each version's name and schema."""
    versions = crd["spec"]["versions"]
    schemas = [[each["name"], each["schema"]["openAPIV3Schema"]] for each in versions]
    emptied = [each | {"schema": each["schema"] | {"openAPIV3Schema": {}}} for each in versions]
    return crd | {"spec": crd["spec"] | {"versions": emptied}}, schemas
