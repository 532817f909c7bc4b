"""Children that are named for the hash of their intent, with a bounded history."""

from collections.abc import Iterable, Mapping
from typing import Any

from reconcilekit._kinds.table import BUILT_IN_KINDS, SECRET
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.plain import canonical
from reconcilekit._objects.reading import Source, read_object
from reconcilekit._sets import marks
from reconcilekit._sets.desired import Desired
from reconcilekit._sets.policy import (
    REVISION_ANNOTATION,
    REVISION_LABEL,
    REVISION_NUMBER_ANNOTATION,
    Policy,
    annotated,
)


def revision(obj: Any, *, history: int = 2) -> dict[str, Any]:
    """A copy of an object, named `<name>-<hash>` for its `spec.template`, or for its content if it has none.

    The hash is of what you want, never of what is live, so admission cannot cause a second child. The
    `history` newest earlier revisions stay as they are, still running; older ones are deleted.
    """
    obj = read_object(obj)
    if ref_of(obj)[:2] == SECRET:
        raise InputError("a Secret cannot be revisioned: its values could be guessed from its name")
    body = Desired(Source(obj, "", 1), BUILT_IN_KINDS).body
    template = dig(body, "spec", "template")
    content = template or {key: value for key, value in body.items() if key not in ("apiVersion", "metadata")}
    digest = marks.short_hash(canonical(content), 10)
    name = obj["metadata"]["name"]
    # Two long names may start alike.
    suffix = digest if len(name) <= 52 else marks.short_hash((name + digest).encode(), 10)
    obj["metadata"]["name"] = marks.readable_name(name, suffix) if len(name) > 52 else f"{name}-{suffix}"
    labelled = [obj]
    if template and isinstance(selected := dig(obj, "spec", "selector", "matchLabels"), dict):
        selected[REVISION_LABEL] = digest  # or the revisions would claim each other's pods
        labelled.append(obj["spec"]["template"])
    for part in labelled:
        metadata = part["metadata"] = part.get("metadata") or {}
        metadata["labels"] = (metadata.get("labels") or {}) | {REVISION_LABEL: digest}
    return annotated(obj, {"revision-of": name, "revision-history": str(history)})


def revision_number(live: Obj) -> int:
    number = marks.annotation(live, REVISION_NUMBER_ANNOTATION) or ""
    return int(number) if number.isascii() and number.isdigit() and len(number) < 19 else 0


def earlier_revisions(ref: ObjectRef, policy: Policy, others: Mapping[ObjectRef, Obj]) -> list[ObjectRef]:
    """Newest first."""
    lineage: Iterable[ObjectRef] = (
        other
        for other, live in others.items()
        if other[:3] == ref[:3] and marks.annotation(live, REVISION_ANNOTATION) == policy.revision_of
    )
    return sorted(lineage, key=lambda other: (revision_number(others[other]), other), reverse=True)
