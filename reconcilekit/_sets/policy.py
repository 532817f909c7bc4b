"""How one object is to be treated. A policy travels in annotations, so YAML can carry it too."""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import parse_qsl, urlencode

from reconcilekit._kinds.rolling import is_on_delete
from reconcilekit._kinds.table import SECRET
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import ref_of
from reconcilekit._objects.paths import Obj, Path, dig, format_path, parse_path
from reconcilekit._objects.reading import read_object
from reconcilekit._objects.text import clip
from reconcilekit._sets.lifetimes import STATEFUL_SET
from reconcilekit._sets.marks import MEMBER_ANNOTATION, SET_LABEL, annotation, has_member_hash, label
from reconcilekit._sets.switches import marks_switching_on

PREFIX = "reconcilekit/"
KEEP_ANNOTATION = PREFIX + "keep"
REVISION_ANNOTATION = PREFIX + "revision-of"
REVISION_NUMBER_ANNOTATION = PREFIX + "sequence"
REVISION_LABEL = PREFIX + "revision"
# Lists the policies that our functions set, to tell them from those copied from an owner. Never stored.
_OWN_ANNOTATION = PREFIX + "own-policy"
_NAMES = (
    *("ignore", "initial", "exclusive", "nullable", "on-immutable", "create-only", "keep", "stage"),
    *("generate", "generate-length", "revision-of", "revision-history", "roll"),
)
# A comma or a space separates paths, except inside brackets.
_ONE_PATH = re.compile(r'(?:\[(?:"(?:[^"\\]|\\.)*"|[^\]"])*\]|[^\s,])+')
_IDENTITY = (("apiVersion",), ("kind",), ("metadata",), ("metadata", "name"), ("metadata", "namespace"))


@dataclass(frozen=True, slots=True)
class Policy:
    ignore: tuple[Path, ...] = ()
    initial: tuple[Path, ...] = ()
    exclusive: tuple[Path, ...] = ()
    nullable: tuple[Path, ...] = ()
    recreate: bool = False
    grow: bool = False  # it may be recreated for larger claim templates, as under "recreate" too
    create_only: bool = False
    keep: bool = False
    stage: int = 0
    roll: bool = False
    generate: tuple[str, ...] = ()
    generate_length: int = 32
    revision_of: str = ""
    revision_history: int = 0


DEFAULT_POLICY = Policy()


def with_policy(
    obj: Any,
    *,
    ignore: Iterable[str] = (),
    initial: Iterable[str] = (),
    exclusive: Iterable[str] = (),
    nullable: Iterable[str] = (),
    on_immutable: Literal["refuse", "grow", "recreate"] | None = None,
    create_only: bool = False,
    keep: bool = False,
    stage: int | None = None,
    roll: bool = False,
) -> dict[str, Any]:
    """A copy of an object that says how it is to be treated. Paths are written as plans show them.

    ignore: fields that we never set and never mend.
    initial: fields that we set on create, and then leave to others.
    exclusive: fields that are ours alone. What others add beneath them is removed.
    nullable: fields at and beneath which None is sent as null. Elsewhere None means "unset".
    on_immutable: whether a change to an immutable field is refused, or deletes and creates the object.
        "grow" allows only a StatefulSet's larger claim templates. Both it and "recreate" then grow the claims.
    create_only: never update the object.
    keep: never delete the object, and give it no owner reference.
    stage: apply the object only once every object of a lower stage is ready. The default is 0.
    roll: for a StatefulSet with `OnDelete`: replace its outdated pods, one at a time. Until then it is not ready.

    Before the object is written, a path that neither it nor the live object has is checked. InputError is raised if
    the server's OpenAPI schema rules the path out, or if it is a slip away from a field that we set.

    A child that copies its owner's annotations does not get the owner's policies, if the owner is itself a member
    of a set. `keep` always stays, and so does `generate` on a Secret that states no value for those keys. So do the
    policies from this function, `generated_secret` and `revision`, which list theirs in `reconcilekit/own-policy`;
    that is never sent. An annotation that you write by hand looks like a copy if it equals the owner's.
    """
    lists = {"ignore": ignore, "initial": initial, "exclusive": exclusive, "nullable": nullable}
    settings = {name: paths if isinstance(paths, str) else ", ".join(paths) for name, paths in lists.items()}
    settings["on-immutable"] = on_immutable or ""
    settings["create-only"] = "true" if create_only else ""
    settings["keep"] = "true" if keep else ""
    settings["stage"] = "" if stage is None else str(stage)
    if not isinstance(roll, bool):
        raise InputError(f"roll: must be True or False, not {type(roll).__name__}")
    settings["roll"] = "true" if roll else ""
    return annotated(read_object(obj), settings)


def generated_secret(name: str, *keys: str, length: int = 32, namespace: str | None = None) -> dict[str, Any]:
    """A Secret whose keys get random letters and digits once, and are never rotated by us.

    Add fixed values under `stringData`. To rotate a value, remove its key from the live Secret.
    """
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}
    if namespace:
        secret["metadata"] = {"name": name, "namespace": namespace}
    settings = {"generate": ", ".join(keys or ["password"]), "generate-length": str(length)}
    return annotated(read_object(secret), settings)


def annotated(obj: Obj, settings: dict[str, str]) -> Obj:
    """Write settings into `obj`, and check them at once, so that the error points at the caller."""
    added = {name: value for name, value in settings.items() if value}
    stated = obj["metadata"].get("annotations") or {}
    annotations = obj["metadata"]["annotations"] = stated | _prefixed(added)
    if own := _own_settings(annotations) | added:
        annotations[_OWN_ANNOTATION] = urlencode(own)
    # Beside a membership mark, the other settings may be an owner's, which will be dropped.
    checked = _prefixed(added) if MEMBER_ANNOTATION in annotations else annotations
    read_policy(obj | {"metadata": obj["metadata"] | {"annotations": checked}})
    return obj


def without_own_mark(obj: Obj) -> Obj:
    """In place. The mark only tells our functions' policies from copied ones, and is never sent."""
    (obj["metadata"].get("annotations") or {}).pop(_OWN_ANNOTATION, None)
    return obj


def _prefixed(settings: dict[str, str]) -> dict[str, str]:
    return {PREFIX + name: value for name, value in settings.items()}


def _own_settings(annotations: Mapping[str, str]) -> dict[str, str]:
    return dict(parse_qsl(str(annotations.get(_OWN_ANNOTATION, ""))))


def drop_inherited(obj: Obj, owner_annotations: Mapping[str, str]) -> None:
    """Take out the policies that came with a copy of the owner's annotations. Call it before `strip_marks`."""
    annotations = obj["metadata"].get("annotations")
    if not annotations:
        return
    own = _prefixed(_own_settings(annotations))
    if annotations.pop(_OWN_ANNOTATION, None) == owner_annotations.get(_OWN_ANNOTATION):
        own = {}
    member_hash = annotations.get(MEMBER_ANNOTATION)
    if (
        not member_hash
        or member_hash != owner_annotations.get(MEMBER_ANNOTATION)
        or has_member_hash(obj, label(obj, SET_LABEL) or "")
    ):
        return
    spared = {KEEP_ANNOTATION}
    if _relies_on_generation(obj) and PREFIX + "generate" not in own:
        spared |= {PREFIX + "generate", PREFIX + "generate-length"}
    for key in {REVISION_NUMBER_ANNOTATION, *(PREFIX + name for name in _NAMES)} - spared:
        if key not in annotations or annotations[key] != owner_annotations.get(key):
            continue
        if key in own:
            annotations[key] = own[key]  # the copy may have overwritten it
        else:
            del annotations[key]
            if key == REVISION_ANNOTATION:
                obj["metadata"].get("labels", {}).pop(REVISION_LABEL, None)


def _relies_on_generation(obj: Obj) -> bool:
    """Without its `generate` policy, such a Secret would lose the values that it has in the cluster."""
    keys = _generated_keys(annotation(obj, PREFIX + "generate") or "")
    return ref_of(obj)[:2] == SECRET and any(
        dig(obj, "data", key) is None and dig(obj, "stringData", key) is None for key in keys
    )


def _generated_keys(setting: str) -> tuple[str, ...]:
    return tuple(setting.replace(",", " ").split())


def is_kept(live: Obj) -> bool:
    return bool(keep_marks(live))


def keep_marks(obj: Obj) -> dict[str, dict[str, str]]:
    return marks_switching_on(obj, KEEP_ANNOTATION)


def read_policy(obj: Obj) -> Policy:
    annotations = obj["metadata"].get("annotations")
    if not isinstance(annotations, dict):
        annotations = {}
    given = {
        key.removeprefix(PREFIX): str(value) for key, value in annotations.items() if key.startswith(PREFIX)
    }
    keep = is_kept(obj)
    if not (given or keep):
        return DEFAULT_POLICY
    settings = _Settings(given)
    on_immutable = settings.one_of("on-immutable", "refuse", "grow", "recreate")
    policy = Policy(
        ignore=settings.paths("ignore"),
        initial=settings.paths("initial"),
        exclusive=settings.paths("exclusive"),
        nullable=settings.paths("nullable"),
        recreate=on_immutable == "recreate",
        grow=on_immutable != "refuse",
        create_only=settings.flag("create-only"),
        keep=settings.flag("keep") or keep,
        stage=settings.number("stage", 0, -1000, 1000),
        roll=settings.flag("roll"),
        generate=_generated_keys(given.get("generate", "")),
        generate_length=settings.number("generate-length", 32, 8, 4096),
        revision_of=given.get("revision-of", ""),
        revision_history=settings.number("revision-history", 0, 0, 1000),
    )
    if policy.roll and ref_of(obj)[:2] != STATEFUL_SET:
        raise _error(
            "roll", f"only a StatefulSet's pods can be rolled, and this is a {clip(obj['kind'], 60)}"
        )
    if policy.roll and not is_on_delete(obj):
        raise _error(
            "roll", "needs spec.updateStrategy.type: OnDelete, or Kubernetes replaces the pods itself"
        )
    if policy.generate and ref_of(obj)[:2] != SECRET:
        raise _error("generate", "only a Secret's values can be generated")
    if on_immutable == "grow" and ref_of(obj)[:2] != STATEFUL_SET:
        raise _error(
            "on-immutable",
            "'grow' is for a StatefulSet's claim templates. A claim of its own needs no policy",
        )
    if policy.grow and (policy.generate or policy.keep):
        raise _error("on-immutable", "recreating deletes the object, so it cannot go with keep or generate")
    return policy


class _Settings:
    def __init__(self, given: dict[str, str]) -> None:
        self._given = given
        for name in given.keys() - {*_NAMES, "rollout"}:  # that one is an owner's, and no slip for "roll"
            # A misspelt "keep" must not go unnoticed. Other names may be a later release's.
            for meant in difflib.get_close_matches(name, _NAMES, 1, 0.7):
                raise _error(name, f"no such policy. Did you mean {PREFIX}{meant}?")

    def paths(self, name: str) -> tuple[Path, ...]:
        try:
            paths = tuple(map(parse_path, _ONE_PATH.findall(self._given.get(name, ""))))
        except InputError as error:
            raise _error(name, str(error)) from None
        if any(path in _IDENTITY for path in paths):
            raise _error(name, "may not cover the fields that name the object")
        return paths

    def flag(self, name: str) -> bool:
        return self.one_of(name, "false", "true") == "true"

    def one_of(self, name: str, default: str, *others: str) -> str:
        value = self._given.get(name, default).strip().lower()
        if value not in (default, *others):
            allowed = f"{', '.join(map(repr, (default, *others[:-1])))} or {others[-1]!r}"
            raise _error(name, f"must be {allowed}, not {clip(value, 60)!r}")
        return value

    def number(self, name: str, default: int, least: int, most: int) -> int:
        value = self._given.get(name, str(default)).strip()
        if not re.fullmatch(r"-?[0-9]{1,9}", value) or not least <= int(value) <= most:
            raise _error(name, f"must be a whole number from {least} to {most}, not {clip(value, 60)!r}")
        return int(value)


def _error(name: str, problem: str) -> InputError:
    return InputError(f"{format_path(('metadata', 'annotations', PREFIX + name))}: {problem}")
