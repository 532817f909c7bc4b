"""Finding the changes that leave a Service with none of its pods. Its traffic stops until new pods are ready."""

from dataclasses import replace

from reconcilekit._api.client import METADATA_LIST, Api
from reconcilekit._api.refusals import Refusals
from reconcilekit._api.wire import PODS
from reconcilekit._objects.paths import dig
from reconcilekit._objects.selectors import Selector
from reconcilekit._reconciler.steps import Plan, Step

_Labels = dict[str, str]


def with_dropped_pods(plan: Plan, api: Api, refusals: Refusals) -> Plan:
    """It costs one list of pods for each Service whose selector asks for a label that it did not before."""
    if not any(map(_selectors, plan.writes)):
        return plan
    writes, warnings = [], list(plan.warnings)
    for step in plan.writes:
        if selectors := _selectors(step):
            (old, new), ref = selectors, step.action.ref
            pods = _labels_of_pods(api, refusals, ref.namespace, old)
            if pods is None:
                warnings.append(f"{ref}: we may not list pods, so its new selector counts as matching none")
            if pods is None or (pods and not any(new.items() <= labels.items() for labels in pods)):
                step = replace(step, action=replace(step.action, drops_pods=True))
        writes.append(step)
    return replace(plan, writes=tuple(writes), warnings=tuple(warnings))


def _selectors(step: Step) -> tuple[_Labels, _Labels] | None:
    """The live and the desired selector, if the desired one could miss a pod that the live one matches."""
    if step.action.ref[:2] != ("", "Service") or step.verdict is None:
        return None
    old, new = (dig(each, "spec", "selector") for each in (step.live, step.verdict.body))
    return (old, new) if old and isinstance(new, dict) and not new.items() <= old.items() else None


def _labels_of_pods(api: Api, refusals: Refusals, namespace: str, selector: _Labels) -> list[_Labels] | None:
    with refusals.asking(PODS, namespace) as may_ask:
        if may_ask:
            pages = api.pages(PODS, namespace, Selector(selector).text, METADATA_LIST)
            found = [pod["metadata"] for page in pages for pod in page]
            return [each["labels"] for each in found if "deletionTimestamp" not in each]
    return None
