"""Which object a write was sent to, for those who cache what they read."""

from typing import Any, NamedTuple
from urllib.parse import unquote

from reconcilekit._objects.paths import Obj, dig


class Written(NamedTuple):
    """`live` is the object after the write. It is None if the reply does not show that, or if none came."""

    group: str
    plural: str
    namespace: str
    name: str
    has_succeeded: bool
    live: Obj | None


def written_by(method: str, path: str, body: Any, reply: Obj | None) -> Written:
    """`reply` is None after a failure. The write may have happened all the same."""
    root, *parts = unquote(path).strip("/").split("/")
    group, parts = ("", parts[1:]) if root == "api" else (parts[0], parts[2:])
    namespace = ""
    if len(parts) > 2 and parts[0] == "namespaces" and parts[2] not in ("status", "finalize"):
        namespace, parts = parts[1], parts[2:]
    plural, name, subresource = [*parts, "", "", ""][:3]
    name = name or dig(reply, "metadata", "name") or dig(body, "metadata", "name") or ""
    # An object that is being deleted may be gone with this very write, although the reply shows it.
    is_shown = (
        method != "DELETE"
        and subresource in ("", "status")
        and not dig(reply, "metadata", "deletionTimestamp")
    )
    return Written(group, plural, namespace, name, reply is not None, reply if is_shown else None)
