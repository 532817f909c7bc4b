"""One desired object, normalised, with its policy."""

import base64
import secrets
import string
from collections.abc import Mapping
from typing import Any

from reconcilekit._kinds.normalise import (
    check_placement,
    check_texts,
    drop_nulls,
    normalise_pod,
    strip_server_fields,
    tidy_metadata,
)
from reconcilekit._kinds.table import Kinds
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj, Path, lookup, remove
from reconcilekit._objects.plain import clone, to_plain
from reconcilekit._objects.reading import Source
from reconcilekit._sets.marks import strip_marks
from reconcilekit._sets.policy import REVISION_NUMBER_ANNOTATION, drop_inherited, read_policy

_ALPHABET = string.ascii_letters + string.digits


class Desired:
    """`body` is what we keep true. `at_creation` also has the fields that we set only once."""

    __slots__ = ("at_creation", "body", "kind_info", "left_to_others", "policy", "source")

    def __init__(
        self, source: Source, kinds: Kinds, *, owner_annotations: Mapping[str, str] | None = None
    ) -> None:
        ref = source.ref()
        with source:
            obj = source.copy()
            self.kind_info = kind_info = kinds.of(ref.group, ref.kind)
            strip_server_fields(obj)
            drop_nulls(obj["metadata"], (), built_in=True)
            tidy_metadata(obj, ())
            drop_inherited(obj, owner_annotations or {})
            strip_marks(obj)
            self.policy = policy = read_policy(obj)
            drop_nulls(obj, policy.nullable, built_in=kind_info.built_in)
            check_placement(obj, built_in=kind_info.built_in)
            for normaliser in kind_info.normalisers:
                normaliser(obj)
            if kind_info.has_user_code:
                obj = to_plain(obj)
            if kind_info.pod is not None:
                normalise_pod(lookup(obj, kind_info.pod), kind_info.pod)
                check_texts(
                    lookup(obj, (*kind_info.pod[:-1], "selector")), "matchLabels", ("spec", "selector")
                )
        self.source = source
        for path in (*kind_info.ignore, *policy.ignore):
            remove(obj, path)
        once: tuple[Path, ...] = (*policy.initial, *(("data", key) for key in policy.generate))
        if policy.revision_of:
            once += (("metadata", "annotations", REVISION_NUMBER_ANNOTATION),)
        self.at_creation = obj
        self.body = clone(obj) if once else obj
        for path in once:
            remove(self.body, path)
        self.left_to_others: tuple[Path, ...] = (*kind_info.ignore, *policy.ignore, *once)

    @property
    def ref(self) -> ObjectRef:
        return ref_of(self.body)

    @property
    def api_version(self) -> str:
        return str(self.body["apiVersion"])

    def place_in(self, namespace: str) -> None:
        for obj in (self.body, self.at_creation):
            if namespace:
                obj["metadata"]["namespace"] = namespace
            else:
                obj["metadata"].pop("namespace", None)

    def with_generated(self, body: Obj, live: Obj | None = None) -> Obj:
        """`body`, with a new random value for each generated key that has none."""
        present = (
            {**(body.get("data") or {}), **((live or {}).get("data") or {})} if self.policy.generate else {}
        )
        missing = {key: self._random_value() for key in self.policy.generate if key not in present}
        return {**body, "data": {**body.get("data", {}), **missing}} if missing else body

    def _random_value(self) -> str:
        text = "".join(secrets.choice(_ALPHABET) for _ in range(self.policy.generate_length))
        return base64.b64encode(text.encode()).decode()

    def without_alias(self, obj: Obj) -> Obj:
        """`obj` as a plan shows it: without a pod's `serviceAccount`, which only an apply needs."""
        alias = (*(self.kind_info.pod or ()), "spec", "serviceAccount")
        if self.kind_info.pod is not None and lookup(obj, alias, None):
            obj = clone(obj)
            remove(obj, alias)
        return obj


def identity_of(obj: Obj) -> dict[str, Any]:
    metadata = {name: obj["metadata"][name] for name in ("name", "namespace") if name in obj["metadata"]}
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": metadata}
