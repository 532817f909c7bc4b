"""What one kind does differently, in one table."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from reconcilekit._kinds import names, normalise, readiness, rolling
from reconcilekit._kinds.readiness import READY, Readiness
from reconcilekit._objects.identity import ObjectRef, group_of
from reconcilekit._objects.paths import Obj, Path, parse_path
from reconcilekit._objects.pickling import pickled_by_public_name
from reconcilekit._objects.reading import BUILT_IN_GROUPS


@pickled_by_public_name
@dataclass(frozen=True, slots=True)
class KindRule:
    """What the library should know about one kind. For a built-in kind, it adds to what is known.

    normalise: changes a private copy of each desired object in place, before it is digested.
    ready: says whether a live object is ready. It runs on watch threads: keep it quick and pure.
    ignore: paths that are left to others in every object of the kind.
    appended: paths of atomic lists to which the platform adds entries, which are then kept. `[*]` is allowed.
    protected: pruning keeps such objects unless the caller asks.
    order: when it is applied. Namespaces are 0, config 30, workloads 40, custom resources 50, webhooks 60.

    Under `appended`, your own entries are still mended and removed, and the platform's stay even where you state no
    such list. With `[*]`, each item keeps a list of its own. Items are told apart by name, or else by content and
    order. A ServiceAccount's `imagePullSecrets` and a Pod's `tolerations` need no rule.
    """

    group: str
    kind: str
    normalise: Callable[[Any], None] | None = None
    ready: Callable[[Any], Readiness | bool] | None = None
    ignore: tuple[str, ...] = ()
    appended: tuple[str, ...] = ()
    protected: bool | None = None
    order: int | None = None


@dataclass(frozen=True, slots=True)
class KindInfo:
    """One row of the table: all that is known about a kind."""

    order: int = 50
    built_in: bool = True
    has_user_code: bool = False
    normalisers: tuple[Callable[[Obj], None], ...] = ()
    ready: Callable[[Obj], Readiness | bool] | None = None
    after_ready: Callable[[Obj, Readiness], Readiness] | None = None  # what holds under a user's rule too
    pod: Path | None = None  # where its pod or pod template stands
    ignore: tuple[Path, ...] = ()
    appended: tuple[Path, ...] = ()
    handed_over: tuple[Path, ...] = ()  # keep their value when we stop stating them
    protected: bool = False
    data: tuple[str, ...] = ()  # maps of stored values, from which adopting removes no key
    grows: tuple[Path, ...] = ()  # sizes that others may raise, and that cannot be lowered again
    is_workload: bool = False  # it keeps pods running, so it stays until its replacement is ready
    holds: Callable[[Obj], set[str]] | None = None  # claims, ports and addresses that only one can have
    propagation: Callable[[Obj, Obj], str | None] | None = None  # for a recreate; None if none is safe
    unchangeable: Callable[[Obj, Obj], str | None] | None = None  # a change that is accepted and ignored
    redefault: Callable[[Obj, Obj, Callable[[str], bool]], Obj] | None = None  # renews defaults that stick
    beside: Callable[[Obj, Obj], Obj] | None = None  # a new object, less what the old one still holds
    allocated: Callable[[Obj], Obj] | None = None  # what the server chose, and an update would keep
    with_allocated: Callable[[Obj, Obj], Obj] | None = None  # a new object that asks for the same again
    caveat: Callable[[Obj], str | None] | None = None  # of the object as given, to warn of on create
    longest_name: Callable[[Obj], int] = names.label  # for names that we make up

    def readiness(self, live: Obj, *, has_status: bool) -> Readiness:
        if live["metadata"].get("deletionTimestamp"):
            return Readiness(False, "it is being deleted")
        if self.ready is None:
            return READY if self.built_in else readiness.by_conditions(live, expects_status=has_status)
        try:
            answer = self.ready(live)
        except Exception as error:  # a user's rule must not take a watch down
            return Readiness(False, f"its readiness rule raised {type(error).__name__}")
        if not isinstance(answer, Readiness):
            answer = READY if answer else Readiness(False, "its readiness rule says no")
        return self.after_ready(live, answer) if self.after_ready else answer


_TEMPLATE: Path = ("spec", "template")
_WORKLOAD = KindInfo(40, pod=_TEMPLATE, is_workload=True, holds=normalise.held_by_pods)
# If we stopped stating replicas it would fall back to 1, before an autoscaler took it over.
_SCALED = replace(_WORKLOAD, handed_over=(("spec", "replicas"),))
_CLASS = KindInfo(10)
# Webhooks come last, so that they cannot block their own backend.
_WEBHOOKS = KindInfo(60, normalisers=(normalise.injected_ca,))
_RBAC = "rbac.authorization.k8s.io"
_ADMISSION = "admissionregistration.k8s.io"

CRD = ("apiextensions.k8s.io", "CustomResourceDefinition")
NAMESPACE = ("", "Namespace")
SECRET = ("", "Secret")

_BUILT_IN: dict[tuple[str, str], KindInfo] = {
    # Deleting one of these deletes all that it holds. A CA injector fills an empty caBundle.
    CRD: KindInfo(0, normalisers=(normalise.injected_ca,), ready=readiness.definition, protected=True),
    NAMESPACE: KindInfo(0, protected=True),
    ("scheduling.k8s.io", "PriorityClass"): _CLASS,
    ("storage.k8s.io", "StorageClass"): _CLASS,
    ("networking.k8s.io", "IngressClass"): _CLASS,
    ("node.k8s.io", "RuntimeClass"): _CLASS,
    ("", "ResourceQuota"): _CLASS,
    ("", "LimitRange"): _CLASS,
    # The aggregation controller writes an aggregated role's rules.
    (_RBAC, "ClusterRole"): KindInfo(20, normalisers=(normalise.cluster_role,)),
    (_RBAC, "Role"): KindInfo(20),
    # Platforms add their own pull secret.
    ("", "ServiceAccount"): KindInfo(20, appended=(("imagePullSecrets",),)),
    # A binding's role must exist first, unless we may bind any role. An empty apiGroup is defaulted.
    (_RBAC, "ClusterRoleBinding"): KindInfo(30, normalisers=(normalise.binding,)),
    (_RBAC, "RoleBinding"): KindInfo(30, normalisers=(normalise.binding,)),
    ("", "ConfigMap"): KindInfo(30, normalisers=(normalise.config_map,), data=("data", "binaryData")),
    # stringData is never stored, so a key dropped from it would stay. A token Secret's empty keys are placeholders.
    SECRET: KindInfo(30, normalisers=(normalise.secret,), data=("data",)),
    # Empty addresses and ports ask for an allocation. A headless Service stays headless.
    ("", "Service"): KindInfo(
        30,
        normalisers=(normalise.service,),
        ready=readiness.service,
        unchangeable=normalise.headless_is_dropped,
        redefault=normalise.with_fresh_ip_families,
        beside=normalise.without_held_addresses,
        holds=normalise.held_by_service,
        allocated=normalise.node_ports,
        with_allocated=normalise.with_node_ports,
    ),
    # Pods should not start before the policies that guard them. policyTypes is defaulted only once, so it
    # would not follow rules that come and go.
    ("networking.k8s.io", "NetworkPolicy"): KindInfo(30, normalisers=(normalise.network_policy,)),
    # Volumes and claims hold data. The volume controller binds them, and we never remove the binding.
    ("", "PersistentVolume"): KindInfo(30, handed_over=(("spec", "claimRef"),), protected=True),
    ("", "PersistentVolumeClaim"): KindInfo(
        30,
        normalisers=(normalise.claim,),
        ready=readiness.claim,
        handed_over=(("spec", "volumeName"),),
        grows=(("spec", "resources", "requests", "storage"),),
        protected=True,
    ),
    # Admission adds tolerations, and they cannot be removed.
    ("", "Pod"): replace(_WORKLOAD, pod=(), ready=readiness.pod, appended=(("spec", "tolerations"),)),
    ("", "PodTemplate"): KindInfo(40, pod=("template",)),
    ("", "ReplicationController"): replace(_SCALED, ready=readiness.replica_set),
    ("apps", "ReplicaSet"): replace(_SCALED, ready=readiness.replica_set),
    ("apps", "Deployment"): replace(_SCALED, ready=readiness.deployment),
    # A new StatefulSet takes over the pods of the old, so they need not stop.
    ("apps", "StatefulSet"): replace(
        _SCALED,
        normalisers=(normalise.stateful_set,),
        ready=readiness.stateful_set,
        after_ready=rolling.counting_outdated,
        propagation=normalise.pods_of_stateful_set,
        longest_name=names.stateful_set,
    ),
    ("apps", "DaemonSet"): replace(_WORKLOAD, ready=readiness.daemon_set),
    # An export's selector holds the UID of the Job that it came from. A finished Job is the only proof that it
    # has run, so it gets no TTL.
    ("batch", "Job"): KindInfo(
        40,
        normalisers=(normalise.job, normalise.drop_ttl),
        pod=_TEMPLATE,
        ready=readiness.job,
        caveat=normalise.expiring_job,
        longest_name=names.job,
    ),
    ("batch", "CronJob"): KindInfo(
        40,
        normalisers=(normalise.cron_job,),
        pod=("spec", "jobTemplate", *_TEMPLATE),
        longest_name=names.cron_job,
    ),
    ("policy", "PodDisruptionBudget"): KindInfo(40, ready=readiness.disruption_budget),
    ("apiregistration.k8s.io", "APIService"): replace(_WEBHOOKS, ready=readiness.by_conditions),
    (_ADMISSION, "MutatingWebhookConfiguration"): _WEBHOOKS,
    (_ADMISSION, "ValidatingWebhookConfiguration"): _WEBHOOKS,
    (_ADMISSION, "MutatingAdmissionPolicyBinding"): KindInfo(60),
    (_ADMISSION, "ValidatingAdmissionPolicyBinding"): KindInfo(60),
}
_OTHER_BUILT_IN = KindInfo(40)
_CUSTOM = KindInfo(built_in=False)
# These only hold data. Newer CRDs give them a status subresource, which the operator fills only behind a feature gate.
_PROMETHEUS_DATA = {
    ("monitoring.coreos.com", kind): replace(_CUSTOM, ready=readiness.exists)
    for kind in (
        "ServiceMonitor",
        "PodMonitor",
        "Probe",
        "PrometheusRule",
        "ScrapeConfig",
        "AlertmanagerConfig",
    )
}

# A snapshot holds data, as a claim does, and may be the only copy.
_SNAPSHOTS = {
    (group, f"{kind}{suffix}"): replace(_CUSTOM, protected=True)
    for group, kind in (
        ("snapshot.storage.k8s.io", "VolumeSnapshot"),
        ("groupsnapshot.storage.k8s.io", "VolumeGroupSnapshot"),
    )
    for suffix in ("", "Content")
}


class Kinds:
    """The built-in table, with a user's rules laid over it."""

    def __init__(self, rules: Iterable[KindRule] = ()) -> None:
        self._table = _BUILT_IN | _PROMETHEUS_DATA | _SNAPSHOTS
        for rule in rules:
            known = self.of(rule.group, rule.kind)
            self._table[rule.group, rule.kind] = replace(
                known,
                has_user_code=known.has_user_code or rule.normalise is not None,
                order=known.order if rule.order is None else rule.order,
                protected=known.protected if rule.protected is None else rule.protected,
                ready=rule.ready or known.ready,
                normalisers=(*([rule.normalise] if rule.normalise else []), *known.normalisers),
                ignore=(*known.ignore, *_paths(rule.ignore)),
                appended=(*known.appended, *_paths(rule.appended)),
            )

    def of(self, group: str, kind: str) -> KindInfo:
        return self._table.get((group, kind)) or (_OTHER_BUILT_IN if group in BUILT_IN_GROUPS else _CUSTOM)

    def of_object(self, obj: Obj) -> KindInfo:
        """It may lack its apiVersion or its kind, as a bare pod template does."""
        return self.of(group_of(str(obj.get("apiVersion"))), str(obj.get("kind")))

    def position(self, ref: ObjectRef) -> tuple[int, ObjectRef]:
        """Sorts objects into the order in which they are applied."""
        return self.of(ref.group, ref.kind).order, ref


def _paths(texts: Iterable[str]) -> Iterable[Path]:
    return map(parse_path, [texts] if isinstance(texts, str) else texts)


BUILT_IN_KINDS = Kinds()
