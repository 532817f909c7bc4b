"""What a caller asks of one pass, apart from the desired objects."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import check_name, check_text, checked_ref
from reconcilekit._objects.reading import sources
from reconcilekit._sets.marks import SCOPE_PREFIX, ObjectSet, Owner, Scope, key_for


class Options(NamedTuple):
    """The first four are those of `Reconciler.reconcile`."""

    prune: bool = False
    adopt: bool = False
    allow_empty: bool = False
    delete_protected: bool = False
    deletes_set: bool = False
    is_partial: bool = False  # the objects are not the whole set, so nothing is deleted
    has_only_effects: bool = False  # no object is desired. That is refused only if members would be pruned
    has_finalize: bool = False  # the garbage collector must leave the set's data for us to delete afterwards
    fails_alone: bool = False  # a faulty object stops only what needs it, and is no reason to refuse the rest
    is_owner_watched: bool = False  # the caller knows that the owner exists, so planning does not read it
    # Whether another pass will follow. If so, what must wait is deferred to it. Otherwise this pass blocks.
    next_pass: Literal["certain", "if staged", "none"] = "if staged"


class DueEffect(NamedTuple):
    """Work outside the cluster that comes after the objects of its stage, and before the rest."""

    stage: int
    description: str


class Trigger(NamedTuple):
    """Why a pass is made. The breaker tells by it whether a repeated write has a reason; see origins.py."""

    input_version: Hashable = None
    origin: int = 0
    is_echo: bool = False


@dataclass(frozen=True, slots=True)
class Request:
    set: ObjectSet
    namespace: str  # for objects that name none
    options: Options
    generation: int | None = None  # the owner's
    owner_is_going: bool = False
    on_owner: Scope | None = None  # the set's kinds and namespaces, as an owner with our finalizer lists them
    owner_annotations: Mapping[str, str] | None = field(default=None, compare=False)


def identify(
    manager: str,
    owner: Any,
    name: str | None,
    namespace: str | None,
    default_namespace: str,
    options: Options,
) -> Request:
    if (owner is None) == (name is None):
        raise InputError("say which set this is: give either owner= or name=")
    if namespace is not None:
        check_name("namespace", namespace)
    if owner is None:
        check_text("name", name)
        namespace = namespace or default_namespace
        return Request(ObjectSet(manager, str(name), namespace), namespace, options)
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
    object_set = ObjectSet(manager, ref.name, home, parent)
    annotations = metadata["annotations"] if isinstance(metadata.get("annotations"), Mapping) else {}
    listed = annotations.get(key_for(SCOPE_PREFIX, manager))
    return Request(
        object_set,
        namespace or home,
        options,
        metadata.get("generation"),
        bool(metadata.get("deletionTimestamp")),
        None if listed is None else Scope.parse(listed, object_set),
        annotations,
    )
