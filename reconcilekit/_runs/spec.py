"""What is to be run: the object, and the marks that tell it from an older run or a stranger's pod.

The name and the marks are a stored format. A controller of a later release must still join this run.
"""

import secrets
from dataclasses import dataclass
from typing import Any

from reconcilekit._api.resource import Resource
from reconcilekit._kinds import normalise
from reconcilekit._objects.errors import InputError, OwnershipError
from reconcilekit._objects.identity import ObjectRef, check_name, check_text, ref_of
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.plain import canonical, to_plain
from reconcilekit._pods import convert, mutations
from reconcilekit._pods.convert import read_source
from reconcilekit._pods.template import PodTemplate
from reconcilekit._reconciler.work import identify
from reconcilekit._runs.outcome import has_finished, is_going
from reconcilekit._sets import marks

PODS = Resource("v1", "Pod", "pods", namespaced=True)
JOBS = Resource("batch/v1", "Job", "jobs", namespaced=True)

RUNNER_LABEL = "reconcilekit/runner"
RUN_LABEL = "reconcilekit/run"
_WORK = "reconcilekit/run-work"
_INPUT = "reconcilekit/run-input"
_CALL = "reconcilekit/run-call"


@dataclass(frozen=True, slots=True)
class RunSpec:
    body: Obj
    has_id: bool

    @property
    def ref(self) -> ObjectRef:
        return ref_of(self.body)

    @property
    def resource(self) -> Resource:
        return JOBS if self.body["kind"] == "Job" else PODS

    def made(self, live: Obj) -> bool:
        """Whether this very call created it, though the reply may have been lost."""
        return self._shares(live, _CALL)

    def is_watched(self, live: Obj) -> bool:
        return all(
            marks.label(live, name) == marks.label(self.body, name) for name in (RUNNER_LABEL, RUN_LABEL)
        )

    def can_join(self, live: Obj) -> bool:
        """False for an older run of the same work. Without an id, any run that is over may be an older one."""
        if not self._shares(live, _WORK):
            raise OwnershipError(f"{self.ref} exists, and is no run of this work. It was left alone")
        is_current = self._shares(live, _INPUT) and not is_going(live)
        return self.made(live) or (is_current and (self.has_id or not has_finished(live)))

    def _shares(self, live: Obj, name: str) -> bool:
        return marks.annotation(live, name) == marks.annotation(self.body, name)


def run_spec(
    source: Any,
    *,
    manager: str,
    name: str,
    run_id: str | None,
    owner: Any,
    namespace: str | None,
    default_namespace: str,
    deadline: float | None,
) -> RunSpec:
    check_text("name", name)
    if run_id is not None:
        check_text("run_id", run_id)
    body = _body(source)
    metadata, is_job = body["metadata"], body["kind"] == "Job"
    parent = None if owner is None else identify(manager, owner, None, namespace, default_namespace).set.owner
    given_namespace = metadata.pop("namespace", None)
    namespace = namespace or given_namespace or (parent and parent.ref.namespace) or default_namespace
    check_name("namespace", namespace)
    if parent and not parent.can_own(namespace):
        raise InputError(f"owner: {parent.ref} cannot own a {body['kind']} in another namespace")

    work = _digest([manager, name, namespace, parent and list(parent.ref)])
    content = _digest([body, run_id, parent and parent.uid])
    limit = convert.longest_job_name(body["spec"]) if is_job else convert.LONGEST_NAME
    metadata |= {"name": marks.readable_name(name, work[:10], limit), "namespace": namespace}
    labels = {RUNNER_LABEL: marks.manager_mark(manager), RUN_LABEL: metadata["name"]}
    for labelled in (body, body["spec"]["template"]) if is_job else (body,):
        mutations.update(mutations.child(labelled, "metadata"), "labels", labels)
    annotations = {_WORK: f"v1:{work}", _INPUT: f"v1:{content}", _CALL: secrets.token_hex(8)}
    mutations.update(metadata, "annotations", annotations)
    if parent:
        metadata["ownerReferences"] = [parent.reference()]
    if deadline is not None:  # so that the run ends even if we never come back
        seconds, own = (
            mutations.whole_seconds("deadline", deadline),
            body["spec"].get("activeDeadlineSeconds"),
        )
        body["spec"]["activeDeadlineSeconds"] = min(seconds, own) if isinstance(own, int) else seconds
    return RunSpec(body, run_id is not None)


def _body(source: Any) -> Obj:
    """A Job stays a Job. Anything else that has a pod gives that pod."""
    obj = source.clone() if isinstance(source, PodTemplate) else read_source(source)
    template = PodTemplate(obj)
    if obj.get("kind") == "Job" and obj.get("apiVersion", "batch/v1") == "batch/v1":
        normalise.job(obj)
        spec = {name: value for name, value in obj["spec"].items() if name != "template"}
        body = template.as_job("unnamed", namespace=dig(obj, "metadata", "namespace"), spec=spec)
        for field in ("labels", "annotations"):
            mutations.set_texts(body["metadata"], field, dig(obj, "metadata", field) or {})
        if not dig(obj, "metadata", "uid"):
            mutations.store(body["metadata"], "ownerReferences", dig(obj, "metadata", "ownerReferences"))
    else:
        body = template.as_pod("unnamed", namespace=dig(obj, "metadata", "namespace"))
        convert.let_it_end(body["spec"])
    return body


def _digest(value: Any) -> str:
    return marks.short_hash(canonical(to_plain(value)))
