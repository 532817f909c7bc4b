"""What a pod may do beyond Pod Security's baseline, and whose identity it has.

The lists follow https://kubernetes.io/docs/concepts/security/pod-security-standards as of Kubernetes 1.34.
"""

from collections.abc import Iterator
from typing import Any

from reconcilekit._diff.compare import item_key
from reconcilekit._objects.paths import EVERY, Obj, Path, dig, locate, maps_in, parse_path

_CAPABILITIES = (
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
)
_IPV4_SYSCTLS = (
    *("ip_local_port_range", "ip_local_reserved_ports", "ip_unprivileged_port_start", "ping_group_range"),
    *("tcp_syncookies", "tcp_fin_timeout", "tcp_rmem", "tcp_wmem"),
    *("tcp_keepalive_time", "tcp_keepalive_intvl", "tcp_keepalive_probes"),
)
_SYSCTLS = ("kernel.shm_rmid_forced", *(f"net.ipv4.{name}" for name in _IPV4_SYSCTLS))
_SELINUX_TYPES = ("container_t", "container_init_t", "container_kvm_t", "container_engine_t")
_CONFINED = ("RuntimeDefault", "Localhost")
_HANDLERS = ("livenessProbe", "readinessProbe", "startupProbe", "lifecycle.postStart", "lifecycle.preStop")
_PROFILE_ANNOTATIONS = (
    "container.apparmor.security.beta.kubernetes.io/",
    "container.seccomp.security.alpha.kubernetes.io/",
    "seccomp.security.alpha.kubernetes.io/pod",
)

# Each restricted field, with the values that it may have beside an empty one.
_Restrictions = dict[str, tuple[str, ...]]
_OF_BOTH: _Restrictions = {
    "securityContext.windowsOptions.hostProcess": (),
    "securityContext.appArmorProfile.type": _CONFINED,
    "securityContext.seccompProfile.type": _CONFINED,
    "securityContext.seLinuxOptions.type": _SELINUX_TYPES,
    "securityContext.seLinuxOptions.user": (),
    "securityContext.seLinuxOptions.role": (),
}
_OF_POD: _Restrictions = {
    **_OF_BOTH,
    **dict.fromkeys(("hostNetwork", "hostPID", "hostIPC"), ()),
    "securityContext.sysctls[*].name": _SYSCTLS,
}
_OF_CONTAINER: _Restrictions = {
    **_OF_BOTH,
    **{f"{handler}.{action}.host": () for handler in _HANDLERS for action in ("httpGet", "tcpSocket")},
    "securityContext.privileged": (),
    "securityContext.procMount": ("Default",),
    "securityContext.capabilities.add[*]": _CAPABILITIES,
    "ports[*].hostPort": (),
}
_PATHS = {text: parse_path(text) for text in (*_OF_POD, *_OF_CONTAINER)}


def raised_privilege(before: Obj, after: Obj) -> Path | None:
    """A field by which the pod `after` may do more than the pod `before`."""
    held = list(_privileges(before))
    return next((path for path, value in _privileges(after) if (path, value) not in held), None)


def _privileges(pod: Obj) -> Iterator[tuple[Path, Any]]:
    spec = pod["spec"]
    yield from _beyond(spec, _OF_POD, ("spec",))
    for key, profile in (dig(pod, "metadata", "annotations") or {}).items():
        is_default = profile in ("", "runtime/default", "docker/default")
        is_confined = is_default or str(profile).startswith("localhost/")
        if key.startswith(_PROFILE_ANNOTATIONS) and not is_confined:
            yield ("metadata", "annotations", key), profile

    account = spec.get("serviceAccountName") or spec.get("serviceAccount") or "default"
    yield ("spec", "serviceAccountName"), account
    # Left unset, the service account decides, so `true` is one step more.
    automount = spec.get("automountServiceAccountToken")
    if automount is not False:
        yield from ((("spec", "automountServiceAccountToken"), step) for step in (None, automount))

    privileged_volumes = []
    for volume in maps_in(spec.get("volumes")):
        place = ("spec", "volumes", item_key(volume, ("name",)))
        sources = maps_in(dig(volume, "projected", "sources"))
        tokens = [source for source in sources if "serviceAccountToken" in source]
        yield from (((*place, "projected"), token) for token in tokens)
        if volume.get("hostPath") is not None:
            yield (*place, "hostPath"), volume["hostPath"]
        if tokens or volume.get("hostPath") is not None:
            privileged_volumes.append(volume.get("name"))

    for group in ("initContainers", "containers", "ephemeralContainers"):
        for container in maps_in(spec.get(group)):
            place = ("spec", group, item_key(container, ("name",)))
            yield from _beyond(container, _OF_CONTAINER, place)
            for mount in maps_in(container.get("volumeMounts")):
                if mount.get("name") in privileged_volumes:
                    yield (*place, "volumeMounts", EVERY), mount


def _beyond(holder: Obj, restrictions: _Restrictions, place: Path) -> Iterator[tuple[Path, Any]]:
    for text, allowed in restrictions.items():
        for container, slot in locate(holder, _PATHS[text]):
            if container[slot] and container[slot] not in allowed:
                yield (*place, *_PATHS[text]), container[slot]
