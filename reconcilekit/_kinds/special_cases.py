"""The functions for single kinds. `table.py` says which kind gets which, and why."""

import base64
import binascii
from collections.abc import Callable

from reconcilekit._kinds.normalise import check_texts, drop_unset, tidy_metadata
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.paths import Obj, dig, format_path, maps_in
from reconcilekit._objects.plain import clone

JOB_LABELS = (
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
)
_CA_PLACEHOLDERS = ("", "Cg==")


def config_map(obj: Obj) -> None:
    check_texts(obj, "data", ())
    check_texts(obj, "binaryData", ())
    _canonical_base64(obj, "binaryData")


def secret(obj: Obj) -> None:
    check_texts(obj, "data", ())
    check_texts(obj, "stringData", ())
    _canonical_base64(obj, "data")
    for key, text in obj.pop("stringData", {}).items():
        obj.setdefault("data", {})[key] = base64.b64encode(text.encode()).decode()
    if obj.get("type") == "kubernetes.io/service-account-token":
        drop_unset(obj.get("data"), "token", "ca.crt", "namespace")
        drop_unset(obj, "data")


def _canonical_base64(obj: Obj, name: str) -> None:
    for key, text in obj.get(name, {}).items():
        try:
            content = base64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True)
        except (binascii.Error, ValueError):
            plain = "stringData" if name == "data" else "data"
            raise InputError(
                f"{format_path((name, key))}: not valid base64. Plain text goes in {plain}"
            ) from None
        obj[name][key] = base64.b64encode(content).decode()


def service(obj: Obj) -> None:
    spec = obj.get("spec")
    drop_unset(spec, "clusterIP", "clusterIPs", "healthCheckNodePort", "ipFamilies", "type")
    if isinstance(dig(spec, "selector"), dict) and dig(spec, "selector"):
        check_texts(spec, "selector", ("spec",))
    for port in maps_in(dig(spec, "ports")):
        drop_unset(port, "nodePort", "targetPort", "protocol")


def headless_is_dropped(live: Obj, desired: Obj) -> str | None:
    is_headless = dig(live, "spec", "clusterIP") == "None"
    wants_address = not (dig(desired, "spec", "clusterIP") or dig(desired, "spec", "clusterIPs"))
    return (
        "spec.clusterIP"
        if is_headless and wants_address and dig(desired, "spec", "type") != "ExternalName"
        else None
    )


def with_fresh_ip_families(merged: Obj, live: Obj, is_default: Callable[[str], bool]) -> Obj:
    """A headless Service defaults to both IP families without a selector, and to one with it.

    An update keeps the old default, which a single-stack cluster rejects beside a selector.
    """
    spec, old = merged.get("spec"), live.get("spec") or {}
    if not isinstance(spec, dict) or not spec.get("clusterIP") == old.get("clusterIP") == "None":
        return merged
    if bool(spec.get("selector")) == bool(old.get("selector")) or spec.get("type") == "ExternalName":
        return merged
    spec = dict(spec)
    if spec.get("selector") and is_default("ipFamilies") and len(spec.get("ipFamilies", ())) > 1:
        del spec["ipFamilies"]
    if is_default("ipFamilyPolicy") and not (spec.get("selector") and len(spec.get("ipFamilies", ())) > 1):
        spec["ipFamilyPolicy"] = "SingleStack" if spec.get("selector") else "RequireDualStack"
    return merged if spec == merged["spec"] else merged | {"spec": spec}


def without_held_addresses(new: Obj, old: Obj) -> Obj:
    """While the old Service holds them, the server stops at "already allocated" and validates nothing."""
    new, held = clone(new), old.get("spec") or {}
    spec = new.get("spec") or {}
    ports = {held.get("healthCheckNodePort"), *(port.get("nodePort") for port in maps_in(held.get("ports")))}
    for holder, name in (
        (spec, "healthCheckNodePort"),
        *((port, "nodePort") for port in maps_in(spec.get("ports"))),
    ):
        if isinstance(holder.get(name), int) and holder[name] in ports:
            del holder[name]
    if held.get("clusterIP") != "None" and held.get("clusterIP") in (
        spec.get("clusterIP"),
        *spec.get("clusterIPs", ()),
    ):
        spec.pop("clusterIP", None)
        spec.pop("clusterIPs", None)
    return new


def network_policy(obj: Obj) -> None:
    if isinstance(spec := obj.get("spec"), dict) and not spec.get("policyTypes"):
        spec["policyTypes"] = ["Ingress", "Egress"] if spec.get("egress") else ["Ingress"]


def expiring_job(obj: Obj) -> str | None:
    if dig(obj, "spec", "ttlSecondsAfterFinished") is None:
        return None
    return "ttlSecondsAfterFinished deletes it, and while it is desired it will then run again"


def cluster_role(obj: Obj) -> None:
    if obj.get("aggregationRule"):
        obj.pop("rules", None)


def binding(obj: Obj) -> None:
    for part in (obj.get("roleRef"), *maps_in(obj.get("subjects"))):
        drop_unset(part, "apiGroup")


def claim(obj: Obj) -> None:
    drop_unset(obj.get("spec"), "volumeName")


def stateful_set(obj: Obj) -> None:
    for index, template in enumerate(maps_in(dig(obj, "spec", "volumeClaimTemplates"))):
        template.pop("status", None)
        tidy_metadata(template, ("spec", "volumeClaimTemplates", index))


def job(obj: Obj) -> None:
    selected = dig(obj, "spec", "selector", "matchLabels")
    if isinstance(selected, dict) and selected.keys() & JOB_LABELS and not obj["spec"].get("manualSelector"):
        del obj["spec"]["selector"]
        for labels in (dig(obj, "metadata", "labels"), dig(obj, "spec", "template", "metadata", "labels")):
            for name in JOB_LABELS if isinstance(labels, dict) else ():
                labels.pop(name, None)


def cron_job(obj: Obj) -> None:
    tidy_metadata(dig(obj, "spec", "jobTemplate"), ("spec", "jobTemplate"))


def injected_ca(obj: Obj) -> None:
    holders = [webhook.get("clientConfig") for webhook in maps_in(obj.get("webhooks"))]
    for holder in (*holders, obj.get("spec"), dig(obj, "spec", "conversion", "webhook", "clientConfig")):
        if isinstance(holder, dict) and holder.get("caBundle") in _CA_PLACEHOLDERS:
            del holder["caBundle"]


def held_by_service(obj: Obj) -> set[str]:
    spec = obj.get("spec") or {}
    ports = [spec.get("healthCheckNodePort"), *(port.get("nodePort") for port in maps_in(spec.get("ports")))]
    addresses = [spec.get("clusterIP"), *(spec.get("clusterIPs") or ())]
    return {str(held) for held in (*ports, *addresses) if held and held != "None"}


def held_by_pods(obj: Obj) -> set[str]:
    """A workload's claims, as `claim/<name>`, and its ports on the node."""
    spec = dig(obj, "spec", "template", "spec") or obj.get("spec") or {}
    claims = (dig(volume, "persistentVolumeClaim", "claimName") for volume in maps_in(spec.get("volumes")))
    held = {f"claim/{name}" for name in claims if name}
    for container in (*maps_in(spec.get("initContainers")), *maps_in(spec.get("containers"))):
        for port in maps_in(container.get("ports")):
            if number := port.get("containerPort" if spec.get("hostNetwork") else "hostPort"):
                held.add(f"{port.get('protocol') or 'TCP'}/{number}")
    return held


def pods_of_stateful_set(old: Obj, new: Obj) -> str | None:
    """How to delete a StatefulSet for a recreate: orphan its pods only if the new one will take them over."""
    selector = dig(new, "spec", "selector") or {}
    is_rolled_out = dig(old, "status", "currentRevision") == dig(old, "status", "updateRevision")
    on_every_pod = ("template", "metadata", "labels") if is_rolled_out else ("selector", "matchLabels")
    if selector == dig(old, "spec", "selector") or (
        not selector.get("matchExpressions")
        and (selector.get("matchLabels") or {}).items() <= (dig(old, "spec", *on_every_pod) or {}).items()
    ):
        return "Orphan"
    takes_claims = dig(old, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete"
    return None if takes_claims and dig(old, "spec", "volumeClaimTemplates") else "Background"
