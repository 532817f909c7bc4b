"""What a plan needs in order to be carried out. Users see only the ActionPlan."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from reconcilekit._clients.resource import Resource
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ObjectRef, check_name, check_text, checked_ref
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.reading import sources
from reconcilekit._planning.action import Action
from reconcilekit._planning.intent import Intent
from reconcilekit._planning.marks import ObjectSet, Parent
from reconcilekit._planning.readiness import Readiness
from reconcilekit._planning.record import Reach
from reconcilekit._planning.verdict import Verdict
from reconcilekit._watching.store import Store

_OWNER_METADATA = ("name", "namespace", "uid", "generation", "deletionTimestamp")


class Request(NamedTuple):
    """The arguments of one call, less the desired objects."""

    set: ObjectSet
    namespace: str  # for objects that name none
    generation: int | None = None  # the owner's
    owner_is_going: bool = False
    prune: bool = False
    adopt: bool = False
    allow_empty: bool = False
    delete_protected: bool = False
    owner_annotations: Mapping[str, str] | None = None


def identify(
    manager: str, owner: Any, name: str | None, namespace: str | None, default_namespace: str
) -> Request:
    if (owner is None) == (name is None):
        raise InputError("say which set this is: give either owner= or name=")
    if namespace is not None:
        check_name("namespace", namespace)
    if owner is None:
        check_text("name", name)
        namespace = namespace or default_namespace
        return Request(ObjectSet(manager, str(name), namespace), namespace)
    owner = _as_mapping(owner)
    api_version, kind, *values = owner_fields(owner)
    metadata = dict(zip(_OWNER_METADATA, values, strict=True))
    try:
        ref = checked_ref({"apiVersion": api_version, "kind": kind, "metadata": metadata})
        check_text("metadata.uid", metadata["uid"])
    except InputError as error:
        raise InputError(f"owner: {error}. Pass the object as it was read from the cluster") from None
    home = ref.namespace or namespace or default_namespace
    object_set = ObjectSet(manager, ref.name, home, Parent(api_version, ref, metadata["uid"]))
    request = Request(
        object_set, namespace or home, metadata["generation"], bool(metadata["deletionTimestamp"])
    )
    annotations = owner["metadata"].get("annotations")
    return request._replace(owner_annotations=annotations) if isinstance(annotations, Mapping) else request


def owner_fields(owner: Any) -> tuple[Any, ...]:
    """All that we read of an owner, without copying the rest."""
    owner = _as_mapping(owner)
    return (owner.get("apiVersion"), owner.get("kind"), *map(owner["metadata"].get, _OWNER_METADATA))


def _as_mapping(owner: Any) -> Any:
    if not isinstance(owner, Mapping) or not isinstance(owner.get("metadata"), Mapping):
        found = [source.copy() for source in sources([owner])]
        owner = found[0] if found else {}
        owner["metadata"] = owner["metadata"] if isinstance(dig(owner, "metadata"), dict) else {}
    return owner


@dataclass(slots=True)
class Step:
    """A deletion has no intent. `live` and `verdict` are absent once a plan has been handed to a caller."""

    action: Action
    resource: Resource
    intent: Intent | None = None
    live: Obj | None = None
    verdict: Verdict | None = None
    stamp: str | None = None  # the live object's, when this was planned


@dataclass(slots=True)
class Work:
    request: Request
    intents: dict[ObjectRef, Intent]
    resources: dict[ObjectRef, Resource]
    # The CRD in this set that defines each object's kind.
    definitions: dict[ObjectRef, ObjectRef]
    writes: list[Step] = field(default_factory=list)
    deletions: list[Step] = field(default_factory=list)
    kept: list[ObjectRef] = field(default_factory=list)
    # Members that are not desired and stay for now: kept ones, earlier revisions, those that are going.
    lingering: dict[ObjectRef, Obj] = field(default_factory=dict)
    readiness: dict[ObjectRef, Readiness] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    recorded: Reach | None = None  # what the record said, if pruning read it
    # The stores that this was planned from, and their versions then. None if anything was read directly.
    evidence: dict[Store, int | None] | None = field(default_factory=dict)

    def fresh_copy(self) -> "Work":
        """One that a run may write in, so that a plan can be tried and then applied."""
        steps = [replace(step) for step in self.writes]
        return replace(self, writes=steps, readiness=dict(self.readiness), warnings=list(self.warnings))

    @property
    def needs_cleanup(self) -> bool:
        """Whether deleting the owner would leave behind a member that `delete` would remove."""
        if self.request.set.parent is None:
            return False
        return not all(intent.is_collected or intent.outlives_set for intent in self.intents.values())
