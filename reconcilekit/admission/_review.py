"""An AdmissionReview: reading the object that is on its way in, and replying with a refusal or an exact patch."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import orjson

from reconcilekit._diff.compare import identical
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.frozen import Immutable
from reconcilekit._objects.limits import MAX_OBJECT_SIZE
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._objects.pickling import public_class
from reconcilekit._objects.plain import clone, to_plain
from reconcilekit._objects.reading import type_of_model
from reconcilekit._objects.text import clip, inert


def admitted(given: Any, what: str = "object") -> Obj:
    """A private copy. It has not been validated yet, and with `generateName` it has no name."""
    obj = to_plain(given)
    if not isinstance(obj, dict):
        advice = ". A DELETE has only an old object" if given is None else ""
        raise InputError(f"{what}: expected a Kubernetes object, not {type(given).__name__}{advice}")
    if not isinstance(obj.get("metadata"), dict | None):
        raise InputError(f"{what}: metadata: must be a map")
    return {**type_of_model(type(given).__name__), **obj}


def json_patch(before: Any, after: Any, pointer: str = "") -> Iterator[Obj]:
    """The operations of RFC 6902."""
    if identical(before, after):
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in sorted(before.keys() | after.keys()):
            inner = f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in after:
                yield {"op": "remove", "path": inner}
            elif key not in before:
                yield {"op": "add", "path": inner, "value": after[key]}
            else:
                yield from json_patch(before[key], after[key], inner)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from json_patch(pair[0], pair[1], f"{pointer}/{index}")
    else:
        yield {"op": "replace", "path": pointer, "value": after}


def merge_patch(obj: Any, changed: Any) -> dict[str, Any]:
    """The JSON merge patch from an object to its changed copy, for kopf: `patch.update(merge_patch(...))`.

    In a merge patch None means "remove", so it cannot set a field to null.

    kopf skips an empty map that a patch adds outside a list.
    """
    return _merge_patch(admitted(obj), admitted(changed, "changed"))


def _merge_patch(before: Obj, after: Obj) -> Obj:
    patch: Obj = {key: None for key in before if key not in after}
    for key, value in after.items():
        if key not in before or not identical(before[key], value):
            are_maps = isinstance(before.get(key), dict) and isinstance(value, dict)
            patch[key] = _merge_patch(before[key], value) if are_maps else value
    return patch


_VERSIONS = ("admission.k8s.io/v1", "admission.k8s.io/v1beta1")
_LONGEST_MESSAGE = 4096
_FIXED = (("apiVersion",), ("kind",), ("metadata", "namespace"), ("metadata", "uid"))


class Review(Immutable):
    """What the API server sent to a webhook: the request's body, or that body decoded.

    `allow` and `deny` return the whole reply. Send it as JSON with the status 200, even a denial.

    A body that is no AdmissionReview, or is over 16 MiB, raises InputError: answer that with 400. `object` and
    `old_object` are a new copy each time, and `request` is all that the server sent. Control characters in messages
    and warnings are spelt out.
    """

    __slots__ = ("_request", "_version")
    _request: Obj
    _version: str

    def __init__(self, body: bytes | str | Mapping[str, Any]) -> None:
        document = _decoded(body) if isinstance(body, bytes | bytearray | str) else to_plain(body)
        if dig(document, "kind") != "AdmissionReview" or document.get("apiVersion") not in _VERSIONS:
            raise InputError(f"expected an AdmissionReview of {_VERSIONS[0]}")
        for name in ("uid", "operation"):
            if not isinstance(value := dig(document, "request", name), str) or not value:
                raise InputError(f"AdmissionReview: request.{name}: missing, or not text")
        for name in ("object", "oldObject"):
            if not isinstance(document["request"].get(name), dict | None):
                raise InputError(f"AdmissionReview: request.{name}: must be a map")
        self._set(_request=document["request"], _version=document["apiVersion"])

    @property
    def operation(self) -> str:
        """CREATE, UPDATE, DELETE or CONNECT."""
        return str(self._request["operation"])

    @property
    def object(self) -> Any:
        """A new copy each time, so keep the one that you change. None for a DELETE."""
        return clone(self._request.get("object"))

    @property
    def old_object(self) -> Any:
        """A new copy each time. None for a CREATE."""
        return clone(self._request.get("oldObject"))

    @property
    def dry_run(self) -> bool:
        """If so, reply as ever, and change nothing elsewhere."""
        return self._request.get("dryRun") is True

    @property
    def request(self) -> dict[str, Any]:
        """A copy of the whole request, with its `userInfo`, `namespace` and `subResource`."""
        return clone(self._request)

    def allow(self, changed: Any = None, *, warnings: Iterable[str] = ()) -> dict[str, Any]:
        """Admit the object, as `changed` if that is given. Only a mutating webhook may change it."""
        response: Obj = {"allowed": True}
        if changed is not None and (patch := self._patch_to(admitted(changed, "changed"))):
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(orjson.dumps(patch)).decode()}
        return self._reply(response, warnings)

    def deny(self, message: str, *, code: int = 403, warnings: Iterable[str] = ()) -> dict[str, Any]:
        """Refuse the request. Its sender sees `message`, with `code` as the HTTP status."""
        if not isinstance(code, int) or not 400 <= code <= 599:
            raise InputError("code: must be an HTTP status from 400 to 599")
        status = {"code": int(code), "message": _one_line(message)}
        return self._reply({"allowed": False, "status": status}, warnings)

    def __repr__(self) -> str:
        kind, name = dig(self._request, "kind", "kind"), self._request.get("name")
        return inert(clip(f"<Review {' '.join(map(str, filter(None, (self.operation, kind, name))))}>", 400))

    def __reduce__(self) -> tuple[Any, ...]:
        return public_class(Review), (
            {"apiVersion": self._version, "kind": "AdmissionReview", "request": self._request},
        )

    def _patch_to(self, changed: Obj) -> list[Obj]:
        original = self._request.get("object")
        if original is None:
            raise InputError("changed: this request has no object to change")
        for path in _FIXED:
            if (fixed := dig(original, *path)) and fixed != dig(changed, *path):
                raise InputError(
                    f"changed: {'.'.join(path)} differs. Pass a changed copy of the whole object"
                )
        return list(json_patch(original, changed))

    def _reply(self, response: Obj, warnings: Iterable[str]) -> Obj:
        # The server drops a warning that holds a control character, such as a line break.
        lines = [_one_line(warning) for warning in ([warnings] if isinstance(warnings, str) else warnings)]
        response = {"uid": self._request["uid"], **response, **({"warnings": lines} if lines else {})}
        return {"apiVersion": self._version, "kind": "AdmissionReview", "response": response}


def _one_line(text: object) -> str:
    return clip(inert(str(text)), _LONGEST_MESSAGE)


def _decoded(body: bytes | bytearray | str) -> Any:
    if len(body) > MAX_OBJECT_SIZE:
        raise InputError(f"AdmissionReview: larger than the limit of {MAX_OBJECT_SIZE >> 20} MiB")
    try:
        return to_plain(orjson.loads(body))
    except orjson.JSONDecodeError as error:
        position = error.pos  # the error itself holds the body, which may be a Secret
    raise InputError(f"AdmissionReview: not valid JSON at character {position + 1}")
