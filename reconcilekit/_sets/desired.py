"""One desired object, normalised, with its policy. A revision is named for its hash, and has a bounded history."""

import base64
import secrets
import string
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from reconcilekit._kinds import normalise
from reconcilekit._kinds.table import BUILT_IN_KINDS, SECRET, KindInfo, Kinds
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj, Path, dig, lookup, remove
from reconcilekit._objects.plain import canonical, clone, to_plain
from reconcilekit._objects.reading import Source, read_object
from reconcilekit._sets import marks
from reconcilekit._sets.policy import (
    REVISION_ANNOTATION,
    REVISION_LABEL,
    REVISION_NUMBER_ANNOTATION,
    Policy,
    annotated,
    drop_inherited,
    read_policy,
)
from reconcilekit._sets.policy_fields import has_field, stored_paths, with_whole_keys

_ALPHABET = string.ascii_letters + string.digits


class Desired:
    """`body` is what we keep true. `at_creation` also has the fields that we set only once.

    The paths in `policy` and `kind_info` name fields as the server stores them. `unstated` has those of the user's
    paths that select nothing in the object, each with the name of its setting.
    """

    __slots__ = (
        "_ref",
        "at_creation",
        "body",
        "caveat",
        "kind_info",
        "left_to_others",
        "policy",
        "source",
        "unstated",
    )

    def __init__(
        self, source: Source, kinds: Kinds, *, owner_annotations: Mapping[str, str] | None = None
    ) -> None:
        ref = source.ref()
        with source:
            obj = source.copy()
            kind_info = kinds.of(ref.group, ref.kind)
            normalise.strip_server_fields(obj)
            normalise.drop_nulls(obj["metadata"], (), built_in=True)
            normalise.tidy_metadata(obj, ())
            drop_inherited(obj, owner_annotations or {})
            marks.strip_marks(obj)
            policy, kind_info, unstated = _with_stored_paths(obj, read_policy(obj), kind_info)
            self.caveat = kind_info.caveat(obj) if kind_info.caveat else None
            normalise.drop_nulls(obj, policy.nullable, built_in=kind_info.built_in)
            normalise.check_placement(obj, built_in=kind_info.built_in)
            for normaliser in kind_info.normalisers:
                normaliser(obj)
            if kind_info.has_user_code:
                obj = to_plain(obj)
            if kind_info.built_in:
                normalise.check_wire_names(obj)
            if kind_info.pod is not None:
                normalise.normalise_pod(lookup(obj, kind_info.pod), kind_info.pod)
                selector = lookup(obj, (*kind_info.pod[:-1], "selector"))
                normalise.check_texts(selector, "matchLabels", ("spec", "selector"))
        self.source, self.policy, self.kind_info = source, policy, kind_info
        self.unstated = tuple((setting, path) for setting, path in unstated if not has_field(obj, path))
        self._ref: ObjectRef | None = None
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
        if self._ref is None:
            self._ref = ref_of(self.body)
        return self._ref

    @property
    def api_version(self) -> str:
        return str(self.body["apiVersion"])

    def place_in(self, namespace: str) -> None:
        self._ref = None
        for obj in (self.body, self.at_creation):
            if namespace:
                obj["metadata"]["namespace"] = namespace
            else:
                obj["metadata"].pop("namespace", None)

    def with_generated(self, body: Obj, live: Obj | None = None) -> Obj:
        """`body`, with a new random value for each generated key that has none."""
        if not self.policy.generate:
            return body
        present = {**(body.get("data") or {}), **((live or {}).get("data") or {})}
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


def _with_stored_paths(
    obj: Obj, policy: Policy, kind_info: KindInfo
) -> tuple[Policy, KindInfo, list[tuple[str, Path]]]:
    """The policy and the rule with their paths as the server stores them, and the paths that `obj` lacks."""
    unstated: list[tuple[str, Path]] = []

    def stored(setting: str, paths: tuple[Path, ...]) -> tuple[Path, ...]:
        found: list[Path] = []
        for written in paths:
            path = with_whole_keys(obj, written, kind_info)
            places: tuple[Path, ...] = (path,)  # nulls are dropped before the object is normalised
            if setting != "nullable":
                places = stored_paths(obj, path, kind_info, stated_only=setting != "exclusive")
            found += places
            if not has_field(obj, path):
                unstated.extend((setting, place) for place in places)
        return tuple(found)

    if policy.ignore or policy.initial or policy.exclusive or policy.nullable:
        policy = replace(
            policy,
            ignore=stored("ignore", policy.ignore),
            initial=stored("initial", policy.initial),
            exclusive=stored("exclusive", policy.exclusive),
            nullable=stored("nullable", policy.nullable),
        )
    if kind_info.ignore or kind_info.appended:
        ours = BUILT_IN_KINDS.of_object(obj).appended
        kind_info = replace(
            kind_info,
            ignore=stored("ignore", kind_info.ignore),
            appended=(*ours, *stored("appended", kind_info.appended[len(ours) :])),
        )
    return policy, kind_info, unstated


def identity_of(obj: Obj) -> dict[str, Any]:
    metadata = {name: obj["metadata"][name] for name in ("name", "namespace") if name in obj["metadata"]}
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": metadata}


def revision(obj: Any, *, history: int = 2) -> dict[str, Any]:
    """A copy of an object, named `<name>-<hash>` for its `spec.template`, or for its content if it has none.

    The hash is of what you want, never of what is live, so admission cannot cause a second child. The
    `history` newest earlier revisions stay as they are, still running; older ones are deleted.

    Revisions are ordered by creation, and scaling an earlier one down is up to you. A name is cut to 63 characters:
    52 for a CronJob or StatefulSet, and less the index for an indexed Job.
    """
    obj = read_object(obj)
    if ref_of(obj)[:2] == SECRET:
        raise InputError("a Secret cannot be revisioned: its values could be guessed from its name")
    body = Desired(Source(obj, "", 1), BUILT_IN_KINDS).body
    template = dig(body, "spec", "template")
    content = template or {key: value for key, value in body.items() if key not in ("apiVersion", "metadata")}
    digest = marks.short_hash(canonical(content), 10)
    name = obj["metadata"]["name"]
    longest = BUILT_IN_KINDS.of_object(obj).longest_name(body)
    revised = f"{name}-{digest}"
    if len(revised) > longest:  # two long names may start alike, so the hash takes in the name
        revised = marks.readable_name(name, marks.short_hash((name + digest).encode(), 10), longest)
    obj["metadata"]["name"] = revised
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
