"""Annotations that change with the content of ConfigMaps and Secrets. They are a stored format.

Whoever reads a pod can try passwords against any checksum that is computed from public input alone: a salt
does not stop that, and a slow hash only delays it. So a Secret's checksum is an HMAC under the caller's key.
"""

import hmac
from typing import Any

from reconcilekit._kinds import normalise, special_cases
from reconcilekit._kinds.table import SECRET
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import check_name, checked_ref
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.plain import canonical
from reconcilekit._objects.reading import Source, as_list, repeated, sources
from reconcilekit._sets.marks import readable_name, short_hash
from reconcilekit._sets.policy import PREFIX, read_policy

_SHORTEST_KEY = 16
_CONTENT = ("data", "stringData", "binaryData")


def checksums(objects: tuple[Any, ...], key: str | bytes | None, namespace: str | None) -> dict[str, str]:
    """One annotation for each object, so that a diff says which of them changed."""
    annotations: dict[str, str] = {}
    seen: dict[str, Source] = {}
    for source in sources([obj for given in objects for obj in as_list(given)]):
        with source:
            obj = source.copy()
            ref = checked_ref(obj)
            if ref[:2] == SECRET:
                home = ref.namespace or namespace
                checksum = _secret_checksum(_content(obj), ref.name, home, key)
            elif ref[:2] == ("", "ConfigMap"):
                checksum = short_hash(canonical(_content(obj)))
            else:
                raise InputError("only a ConfigMap or a Secret has a checksum")
        name = PREFIX + readable_name(f"checksum-{ref.kind}-{ref.name}", short_hash(ref.name.encode(), 8))
        if seen.setdefault(name, source) is not source:
            raise repeated(ref, seen[name], source)
        annotations[name] = f"v1:{checksum}"
    return annotations


def _content(obj: Obj) -> list[Obj]:
    """What a pod would see, however it is spelt."""
    normalise.drop_nulls(obj, (), built_in=True)
    (special_cases.secret if obj["kind"] == "Secret" else special_cases.config_map)(obj)
    policy = read_policy(obj)
    is_left_to_others = policy.create_only or any(
        path[0] in _CONTENT for path in policy.ignore + policy.initial
    )
    lacks_values = any(name not in obj.get("data", {}) for name in policy.generate)
    if lacks_values or ((is_left_to_others or policy.generate) and not obj["metadata"].get("uid")):
        raise InputError(
            "its content is generated or left to others, so only the cluster knows it. "
            "Reconcile it first, then pass the live object"
        )
    return [obj.get("data", {}), obj.get("binaryData", {})]


def _secret_checksum(content: list[Obj], name: str, namespace: str | None, key: str | bytes | None) -> str:
    secret_key = key.encode(errors="surrogatepass") if isinstance(key, str) else key
    if not isinstance(secret_key, bytes) or len(secret_key) < _SHORTEST_KEY:
        raise InputError(
            f"key: a Secret's checksum needs at least {_SHORTEST_KEY} random bytes, kept secret and the same "
            "after a restart. Without them, whoever reads the pod could guess a password from it"
        )
    if not namespace:
        # Without a namespace, a tenant could have us checksum guesses and compare them with another's pod.
        raise InputError(
            "namespace: a Secret's checksum is bound to it. Pass namespace=, or set the Secret's"
        )
    check_name("namespace", namespace)
    message = canonical(["reconcilekit checksum v1", namespace, name, content])
    return hmac.new(secret_key, message, "sha256").hexdigest()[:32]
