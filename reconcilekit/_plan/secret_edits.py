"""Taking secret values out of an object's edits, before they become a plan's changes.

A value that a Secret holds now is found by `_objects/hiding.py`. One that it held before a rotation is known to
nobody, least of all after a restart, so it is told by its place: it is what a secret value, or a reference to a
Secret, replaces.
"""

from collections.abc import Callable
from typing import Any

from reconcilekit._diff.compare import Edit
from reconcilekit._objects.hiding import HIDDEN, Finder, conceal_earlier, finder, is_public, with_hidden
from reconcilekit._objects.passwords import credential_spans, is_switch, names_credential
from reconcilekit._objects.paths import ABSENT, Path

_REFERENCES = ("secretKeyRef", "secretRef", "secretName", "secret")
_LABELS = ("labels", "matchLabels", "selector")

Rewrite = Callable[[str, str, str], str]  # from a text, its field and its label


def without_secrets(edits: list[Edit]) -> list[Edit]:
    if not edits:
        return edits
    for edit in edits:
        if edit.hidden and edit.path[0] == "data" and isinstance(edit.before, str):
            conceal_earlier(str(edit.path[-1]), edit.before, "data")
    if all(edit.hidden for edit in edits):
        return edits
    found = finder()
    if not found and all(edit.before is ABSENT for edit in edits):
        return edits
    shown = [_rewritten(edit.after, edit.path, found.scrub) if found else edit.after for edit in edits]
    secret = [edit for edit, after in zip(edits, shown, strict=True) if after != edit.after]
    for edit in secret:
        _note_earlier_value(edit, found)
    referring = [edit for edit in edits if edit.after is not ABSENT and _refers(edit.path, edit.after)]
    replaced = {_holder(edit.path) for edit in secret + referring}
    # `envFrom` and a volume do not say which variables they stand in for.
    replaces_env = any("env" not in edit.path for edit in referring)
    found = finder()

    def hidden(edit: Edit, after: Any) -> Edit:
        if edit.hidden or edit.reorder or edit.before is ABSENT:
            return edit._replace(after=after)
        is_gone = edit.after is ABSENT
        if after != edit.after or (
            is_gone and (_holder(edit.path) in replaced or (replaces_env and "env" in edit.path))
        ):
            before = _rewritten(edit.before, edit.path, _all_but(after, found))
        else:
            before = _rewritten(edit.before, edit.path, found.scrub) if found else edit.before
            before = _rewritten(before, edit.path, _evident_passwords(after))
        if isinstance(edit.before, str) and (before, after) != (edit.before, edit.after):
            return edit._replace(hidden=True)
        return edit._replace(before=before, after=after)

    return [hidden(edit, after) for edit, after in zip(edits, shown, strict=True)]


def _note_earlier_value(edit: Edit, found: Finder) -> None:
    """The server may quote the old value too, and so may another field."""
    if isinstance(edit.before, str) and isinstance(edit.after, str) and not edit.hidden:
        parts = _rewritten(edit.after, edit.path, found.scrub).split(HIDDEN)
        if edit.before.startswith(parts[0]) and edit.before.endswith(parts[-1]):
            conceal_earlier("earlier", edit.before.removeprefix(parts[0]).removesuffix(parts[-1]))


def _holder(path: Path) -> Path:
    """The map or list in which one entry may take the place of another."""
    return path[: path.index("valueFrom")] if "valueFrom" in path else path[:-1]


def _refers(path: Path, value: Any) -> bool:
    if isinstance(value, dict):
        return any(_refers((*path, key), item) for key, item in value.items())
    if isinstance(value, list):
        return any(_refers(path, item) for item in value)
    return any(name in path for name in _REFERENCES)


def _all_but(after: Any, found: Finder) -> Rewrite:
    """Hides every text that does not stay, except names, paths and images."""
    staying = _texts_in(after)

    def rewrite(text: str, field: str, label: str) -> str:
        is_shown = text in staying or (
            is_public(field, text) and not (field == "image" and HIDDEN in str(after))
        )
        return found.scrub(text, field, label) if is_shown else HIDDEN

    return rewrite


def _evident_passwords(after: Any) -> Rewrite:
    """Hides what its label or its syntax calls a password, unless the new value shows the same."""
    staying = "\n".join(_texts_in(after)).encode()

    def rewrite(text: str, field: str, label: str) -> str:
        if not text or is_public(field, text) or is_switch(encoded := text.encode()):
            return text
        if names_credential(label.encode()) and encoded not in staying:
            return HIDDEN
        spans = [
            (start, end) for start, end in credential_spans(encoded) if _is_going(encoded[start:end], staying)
        ]
        return with_hidden(encoded, spans)

    return rewrite


def _is_going(password: bytes, staying: bytes) -> bool:
    return password not in staying and not password.startswith(b"$(")


def _as_flag(item: Any) -> str:
    """An argument such as `--password`, whose value is the next one. Empty for any other."""
    return item if isinstance(item, str) and item[:1] == "-" and "=" not in item else ""


def _texts_in(value: Any) -> set[str]:
    if isinstance(value, dict | list):
        return set().union(*map(_texts_in, value.values() if isinstance(value, dict) else value))
    return {value} if isinstance(value, str) else set()


def _rewritten(value: Any, path: Path, rewrite: Rewrite, label: str = "") -> Any:
    """`value` with each text rewritten. A variable's label is its name, and an argument's the flag before it."""
    if isinstance(value, dict):
        name = value["name"] if isinstance(value.get("name"), str) else ""
        return {
            k: _rewritten(item, (*path, k), rewrite, name if k == "value" else "")
            for k, item in value.items()
        }
    if isinstance(value, list):
        flags = ["", *map(_as_flag, value)]
        return [_rewritten(item, path, rewrite, flag) for item, flag in zip(value, flags, strict=False)]
    if not isinstance(value, str):
        return value
    fields = [segment for segment in path if isinstance(segment, str)] or [""]
    field, parent = fields[-1], fields[-2] if len(fields) > 1 else ""
    if field == "value" and len(path) > 1 and isinstance(path[-2], tuple):
        label = label or str(path[-2][0][1])
    label = label or field
    if parent in _LABELS:
        field = parent
    elif parent in ("data", "binaryData", "annotations") and field != "image":
        field = ""  # the key is the user's, so `name` there is no name of an object
    return rewrite(value, field, label)
