"""What the marks on a live member say: whose it is, its stage, and what it must not lose."""

from reconcilekit._diff.managed_fields import FieldOwners, apply_times
from reconcilekit._kinds.normalise import references
from reconcilekit._kinds.table import NAMESPACE, KindInfo
from reconcilekit._objects.identity import ObjectRef, controller_of, ref_of
from reconcilekit._objects.paths import Obj, dig, lookup
from reconcilekit._sets import marks
from reconcilekit._sets.marks import ObjectSet
from reconcilekit._sets.policy import PREFIX, is_kept, keep_marks

STAGE_ANNOTATION = PREFIX + "stage"
GENERATE_ANNOTATION = PREFIX + "generate"
_NAMED_AT_MOST = 20


def is_member(live: Obj, object_set: ObjectSet) -> bool:
    """Whether it carries the set's membership hash, and no other owner controls it."""
    controller, owner = controller_of(live), object_set.owner
    is_anothers = owner is not None and controller is not None and controller.get("uid") != owner.uid
    return marks.has_member_hash(live, object_set.id) and not is_anothers


def has_lost_reference(live: Obj, object_set: ObjectSet, kind_info: KindInfo) -> bool:
    """Whether we would have given it an owner reference, and it has none."""
    owner = object_set.owner
    return (
        owner is not None
        and object_set.reference_in(live) is None
        and owner.can_own(ref_of(live).namespace)
        and marks.annotation(live, marks.NEEDED_BY_ANNOTATION) is None
        and not (kind_info.protected or is_kept(live))
    )


def is_inherited(live: Obj, object_set: ObjectSet, kind_info: KindInfo) -> bool:
    """Whether an earlier owner of the same name left this member. A restored backup looks the same."""
    owner = object_set.owner
    if owner is None or object_set.reference_in(live) or not marks.has_member_hash(live, object_set.id):
        return False
    if uid := marks.annotation(live, marks.OWNER_ANNOTATION):
        return uid != owner.uid
    # The first release did not store the owner's UID.
    is_older = any(time < owner.created for time in apply_times(live, object_set.manager))
    return is_older or has_lost_reference(live, object_set, kind_info)


def is_kept_by_hand(live: Obj, manager: str) -> bool:
    """Whether someone else marked it to keep. A mark that we applied goes when it is no longer desired."""
    if not (found := keep_marks(live)):
        return False
    metadata = FieldOwners.of(live, manager).field("metadata")
    return any(metadata.field(part).field(key).ours is None for part in found for key in found[part])


def needs(obj: Obj, kind_info: KindInfo) -> set[ObjectRef]:
    """The objects that this one depends on, apart from its CRD."""
    ref = ref_of(obj)
    needed = {ObjectRef(*NAMESPACE, "", ref.namespace)}
    if kind_info.pod is not None:
        pod = lookup(obj, (*kind_info.pod, "spec"))
        needed |= {ObjectRef("", kind, ref.namespace, name) for kind, name in references(pod)}
    if ref.group == "rbac.authorization.k8s.io" and "roleRef" in obj:
        kind, name = (str(dig(obj, "roleRef", field)) for field in ("kind", "name"))
        needed.add(ObjectRef(ref.group, kind, ref.namespace if kind == "Role" else "", name))
    return needed


def stage_of(live: Obj) -> int:
    try:
        return int(marks.annotation(live, STAGE_ANNOTATION) or 0)
    except ValueError:
        return 0


def generated_keys(live: Obj) -> set[str]:
    """The keys of a Secret whose values we generated, whether or not they are still desired."""
    if live["kind"] != "Secret":
        return set()
    names = (GENERATE_ANNOTATION, marks.GENERATED_ANNOTATION)
    listed = (marks.annotation(live, name) or "" for name in names)
    return set(" ".join(listed).replace(",", " ").split()) & set(dig(live, "data") or ())


def replaces_mark(leaving: list[ObjectRef]) -> str:
    """For a new workload: the workloads of its kind that were leaving the set when it was created."""
    return (
        "*" if len(leaving) > _NAMED_AT_MOST else ",".join(f"{r.namespace}/{r.name}" for r in sorted(leaving))
    )


def replaces(new: Obj, old: Obj) -> bool:
    """Whether a workload was created after another. Timestamps have whole seconds, so a mark settles ties."""
    named, ref = (marks.annotation(new, marks.REPLACES_ANNOTATION) or "").split(","), ref_of(old)
    created = [each["metadata"].get("creationTimestamp") or "" for each in (old, new)]
    return "*" in named or f"{ref.namespace}/{ref.name}" in named or created[0] < created[1]
