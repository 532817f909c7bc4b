"""The pods that a recreate has orphaned, for as long as no new StatefulSet has adopted them.

A note in the record outlines their old StatefulSet, so pruning still finds it as a member. To delete it is to create
an heir, which is a StatefulSet of that name with no replicas. The heir adopts the pods and revisions, and takes them
along when it is deleted. That needs no permission on pods, and Kubernetes decides which pods are meant.
"""

from collections.abc import Mapping
from contextlib import suppress

import orjson

from reconcilekit._api.client import Api
from reconcilekit._api.errors import is_conflict, is_missing_object
from reconcilekit._api.wire import STATEFUL_SETS
from reconcilekit._objects.errors import ApiError, ReconcileKitError
from reconcilekit._objects.identity import ObjectRef, is_going, ref_of
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.plain import canonical
from reconcilekit._reconciler.creation import create
from reconcilekit._sets import marks, members, notes
from reconcilekit._sets.marks import ObjectSet
from reconcilekit._waiting import wait_until

_NOTE = "orphans-"
_HEIR = "heir"  # in place of the digest
_MARKS = (marks.MEMBER_ANNOTATION, marks.OWNER_ANNOTATION, members.STAGE_ANNOTATION)
_ADOPTION_WAIT = 10


def note_name(ref: ObjectRef) -> str:
    return _NOTE + marks.short_hash(orjson.dumps([*ref]), 20)


def note_of(live: Obj, object_set: ObjectSet) -> str:
    """Enough to prune it by, and to make a valid heir. Of the pod template that is only the labels and an image."""
    metadata, template = live["metadata"], live["spec"]["template"]
    annotations = {key: value for key in _MARKS if (value := marks.annotation(live, key))}
    annotations[marks.MEMBER_ANNOTATION] = marks.member_hash(object_set.id, ref_of(live))
    container = {"name": _HEIR, "image": dig(template["spec"]["containers"][0], "image")}
    identity = {key: metadata[key] for key in ("name", "namespace", "uid", "creationTimestamp")}
    references = list(filter(None, [object_set.reference_in(live)]))
    outline = {
        "apiVersion": STATEFUL_SETS.api_version,
        "kind": STATEFUL_SETS.kind,
        "metadata": identity | {"annotations": annotations, "ownerReferences": references},
        "spec": {
            "selector": live["spec"]["selector"],
            "template": {
                "metadata": {"labels": template["metadata"]["labels"]},
                "spec": {"containers": [container]},
            },
        },
    }
    return canonical(outline).decode()


def noted(texts: Mapping[str, str], object_set: ObjectSet) -> dict[ObjectRef, Obj]:
    """The outlines among a record's notes. One that is damaged, or an earlier owner's, is passed over."""
    found, owner_uid = {}, object_set.owner and object_set.owner.uid
    for name in (name for name in texts if name.startswith(_NOTE)):
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            old = orjson.loads(texts[name])
            is_ours = marks.annotation(old, marks.OWNER_ANNOTATION) in (None, owner_uid)
            is_whole = name == note_name(ref_of(old)) and old["metadata"]["uid"] and old["spec"]
            if is_ours and is_whole and members.is_member(old, object_set):
                found[ref_of(old)] = old
    return found


def copied_to(owner_annotations: Mapping[str, str] | None, manager: str) -> dict[str, str]:
    """The copy of the notes on an owner. A foreground deletion takes the record before the cleanup can read it."""
    with suppress(ValueError, AttributeError):
        key = marks.key_for(marks.ORPHANS_PREFIX, manager)
        texts = orjson.loads((owner_annotations or {}).get(key, "{}"))
        return {name: text for name, text in texts.items() if name.startswith(_NOTE)}
    return {}


def is_heir(live: Obj) -> bool:
    return marks.annotation(live, marks.DIGEST_ANNOTATION) == _HEIR


def keeps_pods(live: Obj | None) -> bool:
    """Whether this StatefulSet has the pods of its name, or is about to adopt them for good."""
    return live is not None and not is_heir(live) and not is_going(live)


def end(api: Api, object_set: ObjectSet, old: Obj) -> None:
    """Delete the orphans of `old`, unless another StatefulSet has taken its name."""
    ref = ref_of(old)

    def is_done() -> bool:
        live = api.get(STATEFUL_SETS, ref)
        if live is None:
            create(api, STATEFUL_SETS, _heir(old), object_set.manager)
        # The controller adopts before it first writes the status.
        elif is_heir(live) and dig(live, "status", "observedGeneration"):
            api.delete(STATEFUL_SETS, ref, {"uid": live["metadata"]["uid"]})
            return True
        return keeps_pods(live)

    way_out = f"To leave them, remove {notes.NOTE_PREFIX}{note_name(ref)} from {object_set.record}"
    try:
        if wait_until(is_done, min(_ADOPTION_WAIT, api.timeout)):
            return
        why = "no StatefulSet has adopted them yet"
    except ApiError as error:
        if is_missing_object(error):  # their namespace is gone, and they have gone with it
            return
        why = "another process is at work on them" if is_conflict(error) else str(error)
    raise ReconcileKitError(f"{ref}: the pods that its recreate orphaned are not deleted: {why}. {way_out}")


def _heir(old: Obj) -> Obj:
    """With no claim templates it touches no claim. With no owner and no label of the set, nothing deletes it early."""
    ref, spec = ref_of(old), old["spec"]
    annotations = {key: value for key in _MARKS if (value := marks.annotation(old, key))}
    return {
        "apiVersion": STATEFUL_SETS.api_version,
        "kind": STATEFUL_SETS.kind,
        "metadata": {
            "name": ref.name,
            "namespace": ref.namespace,
            "annotations": annotations | {marks.DIGEST_ANNOTATION: _HEIR},
        },
        "spec": {"replicas": 0, "selector": dig(spec, "selector"), "template": dig(spec, "template")},
    }
