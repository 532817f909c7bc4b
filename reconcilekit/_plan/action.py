"""What a plan does to one object, and which of its changes the plan shows."""

from dataclasses import dataclass
from typing import Any, Literal

from reconcilekit._diff.changes import Change, change_lines, to_changes, value_lines
from reconcilekit._diff.compare import Edit, find_edits, hide_secret, key_by_key
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.frozen import FrozenMap
from reconcilekit._objects.hiding import HIDDEN
from reconcilekit._objects.identity import ObjectRef
from reconcilekit._objects.paths import ABSENT, Obj, parse_path
from reconcilekit._objects.pickling import pickled_by_public_name
from reconcilekit._objects.text import clip, inert
from reconcilekit._plan.secret_edits import without_secrets
from reconcilekit._sets import marks
from reconcilekit._sets.desired import Desired, identity_of

Verb = Literal["create", "update", "recreate", "delete"]
Reason = Literal[
    "missing", "intent", "drift", "differs", "adoption", "ownership", "removed", "kept", "outdated"
]

SIGNS: dict[Verb, str] = {"create": "+", "update": "~", "recreate": "!", "delete": "-"}
REASONS: dict[Reason, str] = {
    "missing": "does not exist",
    "intent": "intent changed",
    "drift": "drift",
    "differs": "differs from live",
    "adoption": "adopted",
    "ownership": "taking back ownership of its fields",
    "kept": "kept, so it must outlive its owner",
    "removed": "no longer desired",
    "outdated": "pods are outdated",
}
OUR_ANNOTATIONS = [("metadata", "annotations", name) for name in marks.ANNOTATIONS]
OUR_LABELS = [("metadata", "labels", name) for name in marks.LABELS]
_MARKED = (("metadata", "labels"), ("metadata", "annotations"))
_ACCOUNT = ("spec", "serviceAccountName")  # its alias, serviceAccount, changes with it


@pickled_by_public_name
@dataclass(frozen=True, slots=True)
class Action:
    """One write that a plan would make. `str(action)` is its part of the plan's text.

    verb: "create", "update", "recreate" or "delete".
    reason: why it is needed, such as "missing", "drift", "removed", or "intent" if the desired object has changed.
    changes: a Change for each field that differs.
    managers: the other field managers whose changes it would undo.
    uid, resource_version: those of the live object when the plan was made.
    rolls_pods: running pods would be replaced. Creating, deleting and scaling replace none.
    drops_pods: a Service's new selector matches none of the pods that it has today.
    outdates_pods: the template changes and nothing would replace the pods, as under `OnDelete` without `roll`.
    """

    verb: Verb
    ref: ObjectRef
    api_version: str
    reason: Reason
    changes: tuple[Change, ...] = ()
    managers: tuple[str, ...] = ()
    uid: str | None = None
    resource_version: str | None = None
    rolls_pods: bool = False
    outdates_pods: bool = False
    drops_pods: bool = False

    @property
    def headline(self) -> str:
        """One line with the verb, the object and the reason."""
        why = REASONS[self.reason]
        if self.managers:
            by = f"by {inert(clip(', '.join(self.managers), 256))}"
            why = f"drift {by}" if self.reason == "drift" else f"{why}; overrides changes {by}"
        return f"{self.verb} {self.ref} ({why})"

    def __str__(self) -> str:
        return action_text(self)


def action_title(action: Action) -> str:
    if action.drops_pods:
        return f"{action.headline}, whose new selector matches none of its pods"
    if action.outdates_pods:
        return f"{action.headline}, which leaves its pods outdated"
    return action.headline + (", which replaces its pods" if action.rolls_pods else "")


def action_text(action: Action, *, full: bool = False) -> str:
    if action.verb == "create" and (obj := _new_object(action.changes)):
        lines = [f"+ {line}" for name in obj for line in value_lines(FrozenMap({name: obj[name]}), full=full)]
    else:
        lines = [line for change in action.changes for line in change_lines(change, full=full)]
    return "\n    ".join([f"{SIGNS[action.verb]} {action_title(action)}", *lines])


def _new_object(changes: tuple[Change, ...]) -> Obj | None:
    """The object that a create's changes add up to. None for changes from elsewhere that add up to none."""
    obj: Obj = {"metadata": {}}  # it comes first, as people write it
    for change in changes:
        try:
            path = parse_path(change.path)
        except InputError:
            return None
        parent: Any = obj
        for name in path[:-1]:
            parent = parent.setdefault(name, {}) if type(parent) is dict else None
        if change.op != "add" or type(parent) is not dict or not all(isinstance(name, str) for name in path):
            return None
        parent[path[-1]] = HIDDEN if change.hidden else change.after
    return obj if obj["metadata"] else {name: obj[name] for name in obj if name != "metadata"}


def object_changes(edits: list[Edit], kind: str, reason: str = "") -> tuple[Change, ...]:
    """One object's edits as changes, without our annotations. An adoption also leaves out our labels."""
    edits = [part for edit in edits for part in (key_by_key(edit) if _adds_marked_map(edit) else (edit,))]
    if kind.lower() == "secret":
        edits = list(hide_secret(edits))
    noise = {(*edit.path[:-1], "serviceAccount") for edit in edits if edit.path[-2:] == _ACCOUNT}
    noise.update(OUR_ANNOTATIONS, OUR_LABELS if reason == "adoption" else ())
    return to_changes(without_secrets([edit for edit in edits if edit.path not in noise]))


def creation_changes(desired: Desired) -> tuple[Change, ...]:
    obj = desired.with_generated(desired.at_creation)
    return object_changes(find_edits(identity_of(obj), desired.without_alias(obj)), obj["kind"])


def _adds_marked_map(edit: Edit) -> bool:
    return edit.path in _MARKED and edit.before is ABSENT and isinstance(edit.after, dict)
