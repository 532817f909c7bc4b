"""What a plan needs in order to be carried out. Users see only the ActionPlan."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple, Protocol

from reconcilekit._api.wire import Resource
from reconcilekit._kinds.readiness import Readiness
from reconcilekit._objects.errors import InputError, ReconcileKitError
from reconcilekit._objects.hiding import Secrets
from reconcilekit._objects.identity import ObjectRef, check_name, check_text, checked_ref
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.reading import sources
from reconcilekit._ownership.intent import Intent
from reconcilekit._ownership.verdict import Verdict
from reconcilekit._plan.action import Action
from reconcilekit._reconciler.memory import SetMemory
from reconcilekit._sets.marks import ObjectSet, Owner, Scope, scope_annotation
from reconcilekit._watch.store import Store


class OwnerState(Enum):
    ALIVE = "exists"
    DELETING = "is being deleted"
    ORPHANING = "was deleted with --cascade=orphan"
    GONE = "is not in this cluster"
    UNREADABLE = "may not be read (grant get on its kind)"


class AddFinalizer(Protocol):
    def __call__(self, scope: Scope, instead_of: Scope | None = None) -> None:
        """Put our finalizer on the owner, and add to the kinds and namespaces that it lists, or replace them."""


@dataclass(frozen=True, slots=True)
class Request:
    """The arguments of one call, less the desired objects."""

    set: ObjectSet
    namespace: str  # for objects that name none
    input_version: Hashable = None  # the owner's generation, unless its function reads more than the owner
    owner_is_going: bool = False
    on_owner: str | None = None  # the set's kinds and namespaces, as the owner lists them
    owner_annotations: Mapping[str, str] | None = field(default=None, compare=False)
    prune: bool = False
    adopt: bool = False
    allow_empty: bool = False
    delete_protected: bool = False
    has_finalize: bool = False  # the collector must then leave the set's data for us to delete afterwards
    deletes_set: bool = False
    in_loop: bool = False  # the owner comes from a watch, and what must wait is left to a later visit
    is_partial: bool = False  # the function waits, so this is not the whole set and nothing is deleted
    origin: int = field(default=0, compare=False)  # see origins.py
    is_echo: bool = field(default=False, compare=False)  # only our writes have changed what the function read
    may_create_unseen: bool = field(default=False, compare=False)  # see `Work.is_first`
    is_only_call: bool = False  # no later call will finish what must wait for a deletion
    add_finalizer: AddFinalizer | None = field(default=None, compare=False)
    # Raises if the owner is gone, going, paused or has another spec, which the loop's watch may have yet to show.
    confirm_owner: Callable[[], None] | None = field(default=None, compare=False)
    was_reconciled: bool = field(
        default=False, compare=False
    )  # so it may have had children that we never saw


def identify(
    manager: str, owner: Any, name: str | None, namespace: str | None, default_namespace: str, **flags: Any
) -> Request:
    if (owner is None) == (name is None):
        raise InputError("say which set this is: give either owner= or name=")
    if namespace is not None:
        check_name("namespace", namespace)
    if owner is None:
        check_text("name", name)
        namespace = namespace or default_namespace
        return Request(ObjectSet(manager, str(name), namespace), namespace, **flags)
    if not (isinstance(owner, Mapping) and "kind" in owner and isinstance(owner.get("metadata"), Mapping)):
        owner = next((source.copy() for source in sources([owner])), {})
    metadata = dict(owner["metadata"]) if isinstance(owner.get("metadata"), Mapping) else {}
    try:
        ref = checked_ref(
            {"apiVersion": owner.get("apiVersion"), "kind": owner.get("kind"), "metadata": metadata}
        )
        check_text("metadata.uid", metadata.get("uid"))
    except InputError as error:
        raise InputError(f"owner: {error}. Pass the object as it was read from the cluster") from None
    home = ref.namespace or namespace or default_namespace
    parent = Owner(owner["apiVersion"], ref, metadata["uid"], str(metadata.get("creationTimestamp") or ""))
    annotations = metadata["annotations"] if isinstance(metadata.get("annotations"), Mapping) else {}
    return Request(
        ObjectSet(manager, ref.name, home, parent),
        namespace or home,
        metadata.get("generation"),
        bool(metadata.get("deletionTimestamp")),
        annotations.get(scope_annotation(manager)) if annotations else None,
        annotations,
        **flags,
    )


class Leaver(NamedTuple):
    """A member that is no longer desired. `wave` is its stage and the order of its kind."""

    ref: ObjectRef
    resource: Resource
    live: Obj
    wave: tuple[int, int]


@dataclass(slots=True)
class Step:
    """A deletion has no intent. A write has no `live` or `verdict` once its plan has been handed to a caller."""

    action: Action
    resource: Resource
    intent: Intent | None = None
    live: Obj | None = None
    verdict: Verdict | None = None
    stamp: str | None = None  # the live object's, when this was planned
    wave: tuple[int, int] = (0, 0)  # of a deletion
    awaits: tuple[ObjectRef, ...] = ()  # the replacements that must be ready before a deletion
    is_due: bool = False  # a deletion that does not wait for later stages to be written
    error: ReconcileKitError | None = None  # why a write cannot even be tried
    displaces: list[Obj] = field(default_factory=list)  # what must be gone before a write


@dataclass(slots=True)
class Work:
    """One pass over a set: what planning found, and what applying adds."""

    request: Request
    memory: SetMemory
    intents: dict[ObjectRef, Intent] = field(default_factory=dict)
    resources: dict[ObjectRef, Resource] = field(default_factory=dict)
    definitions: dict[ObjectRef, ObjectRef] = field(default_factory=dict)  # each object's CRD, if in this set
    unserved: dict[ObjectRef, str] = field(default_factory=dict)  # an earlier stage may install their kind
    reusable: dict[bytes, Intent] = field(default_factory=dict)  # by a snapshot of the caller's object
    writes: list[Step] = field(default_factory=list)
    deletions: list[Step] = field(default_factory=list)
    readiness: dict[ObjectRef, Readiness] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    secrets: Secrets = field(default_factory=Secrets)  # of the desired objects, and those that they replace

    # Members that are not desired.
    kept: list[ObjectRef] = field(default_factory=list)
    lingering: dict[ObjectRef, Obj] = field(default_factory=dict)  # those that stay: kept ones, and history
    going: dict[ObjectRef, Leaver] = field(default_factory=dict)  # deleted, and held by a finalizer
    uncollected: set[ObjectRef] = field(default_factory=set)  # those that only we can delete with the owner
    claims: frozenset[str] = frozenset()  # those that stay, and keep generated values; see lifetimes.py

    notes: dict[str, str] = field(default_factory=dict)  # of the record, as last seen
    owner_state: OwnerState | None = None  # if planning needed it
    # The cache holds nothing of this set, so its record and members are created without a look. Creating is atomic,
    # and if a name is taken, the next plan looks.
    is_first: bool = False
    has_record: bool = False  # that a first pass has created
    has_looked_for_orphaning: bool = False
    recorded: Scope = field(default_factory=Scope)  # what the record or the owner is known to list
    on_owner: Scope | None = None
    searched: Scope | None = None  # where pruning has looked, if it ran to its end
    record_error: ReconcileKitError | None = None  # with the record, or with finding the members
    is_late: bool = False  # its plan was handed to a caller, who may have kept it for long
    has_timed_out: bool = False  # waiting for a member to go
    # The stores that this was planned from, and their versions then. None if they cannot vouch for all of it.
    cache_versions: dict[Store, int | None] | None = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.on_owner is None and self.request.on_owner is not None:
            self.on_owner = self.recorded = Scope.parse(self.request.on_owner, self.request.set)

    def fresh_copy(self) -> "Work":
        """One that a run may write in, so that a plan can be tried and then applied."""
        return replace(
            self,
            writes=[replace(step) for step in self.writes],
            readiness=dict(self.readiness),
            warnings=list(self.warnings),
            going=dict(self.going),
            notes=dict(self.notes),
            is_late=True,
            uncollected=set(self.uncollected),
        )

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    @property
    def needs_cleanup(self) -> bool:
        """Whether deleting the owner would leave behind a member that `delete` would remove."""
        if self.request.set.owner is None:
            return False
        desired = (intent for ref, intent in self.intents.items() if ref not in self.unserved)
        return bool(self.uncollected) or not all(each.is_collected or each.outlives_set for each in desired)

    @property
    def defers(self) -> bool:
        """Whether what must wait for a deletion is left to a later call."""
        has_stages = any(intent.policy.stage for intent in self.intents.values())
        return self.request.in_loop or (has_stages and not self.request.is_only_call)
