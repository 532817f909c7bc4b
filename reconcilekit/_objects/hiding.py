"""Hiding the values of Secrets in any text: a plan's values, a server's message, a status, an Event or a log.

Code that handles objects opens a `concealing` block for them, and code that shows a text calls `scrub`. Nothing is
worked out until then. The text is decoded, in place of the values being encoded, so one search finds a value that
is quoted for a URL, escaped, in base64, or several of these.

Hiding a name would tell its reader that a Secret holds the same word. So each value has a rank, each name, path and
image shields what stands inside it up to some rank, and only a value above that rank is hidden there.
"""

import binascii
import html
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from enum import IntEnum
from typing import Any, NamedTuple

import orjson

from reconcilekit._objects.passwords import (
    Span,
    credential_spans,
    is_identity,
    is_switch,
    names_credential,
    unusual_tokens,
)

HIDDEN = "(hidden)"
_SHORTEST = 4  # a shorter value would match everywhere, and so give itself away
_FRAGMENT = 10  # whoever quotes a value may have cut it, so any run of this many bytes counts
_LONG, _STRIDE = 128, 32  # a long value is looked for by one run in every stride, to keep its index small
_DECODINGS = 3  # as in a quoted URL inside JSON inside base64


class _Rank(IntEnum):
    POSSIBLE = 0  # any value of a Secret, or a fragment of one
    WORD = 1  # a password that is a plain word, and so may stand in a path by chance
    PASSWORD = 2


class _Value(NamedTuple):
    text: bytes
    rank: _Rank
    marks: frozenset[bytes]  # runs of it, of which a text that quotes it has at least one
    has_fragments: bool


class _Found(NamedTuple):
    start: int
    end: int
    rank: _Rank


# What to hide

_WORD = re.compile(rb"[a-z]{1,12}|\d{1,5}")
_RANDOM = re.compile(rb"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)\S{8,}|[\da-f]{24,}")
_STRUCTURED = re.compile(rb"\n|://|\w=[^=]|^[{<]|\w: ")
_QUOTINGS = (
    (b" ", b"+"),  # a query string
    *((each, each * 2) for each in (b"'", b'"', b"$", b"%")),  # SQL, YAML, a container's variables, INI
    *((b"'", each) for each in (b"""'"'"'""", rb"'\''")),  # a shell
)


def _values_of(key: bytes, content: bytes) -> Iterator[_Value]:
    """What one entry of a Secret gives away: itself, and the passwords inside it."""
    text = content.strip()
    if not text or is_identity(key, text) or is_switch(text):
        return
    is_password = names_credential(key)
    is_file = bool(_STRUCTURED.search(text)) and _is_utf8(text) and not text.startswith(b"-----BEGIN")
    # A part of a file or a URL is mostly a path or a host. A password may hold `=` by chance.
    has_fragments = not is_file or (is_password and not re.search(rb"\n|://", text))
    if is_password or len(text) >= _SHORTEST:
        for spelling in _spellings(text) if is_password else {text} if is_file else _quotings(text):
            yield _value(spelling, _rank_of(spelling, is_password=is_password), has_fragments=has_fragments)
    inner = {each[start:end] for each in {text, _unescaped(text)[0]} for start, end in credential_spans(each)}
    for password in {spelling for each in inner for spelling in _spellings(each)}:
        yield _value(password, _rank_of(password, is_password=True), has_fragments=b" " not in password)
    if is_file:
        for token in unusual_tokens(text):
            yield _value(token, _Rank.POSSIBLE, has_fragments=False)


def _spellings(password: bytes) -> set[bytes]:
    """As it stands, and as a function that parses its URL or its file would get it."""
    found = {password, _unescaped(password)[0], password.replace(b"''", b"'")}
    if b":" in (login := _from_base64(password)) and _is_utf8(login):  # the `auth` of a registry
        found.add(login.partition(b":")[2])
    return {quoting for each in found if each.strip() for quoting in _quotings(each)}


def _quotings(text: bytes) -> set[bytes]:
    """As it stands, and in the quotings that cannot be undone without knowing the format."""
    found = {text, *(text.replace(plain, quoted) for plain, quoted in _QUOTINGS)}
    with suppress(UnicodeError):  # YAML escapes é as \xE9, which elsewhere means a byte of UTF-8
        found.add(text.decode().encode("latin-1"))
    return found


def _rank_of(text: bytes, *, is_password: bool) -> _Rank:
    if is_password:
        return _Rank.WORD if _WORD.fullmatch(text) else _Rank.PASSWORD
    return _Rank.PASSWORD if _RANDOM.fullmatch(text) else _Rank.POSSIBLE


def _value(text: bytes, rank: _Rank, *, has_fragments: bool) -> _Value:
    starts = range(0, len(text) - _FRAGMENT + 1, _STRIDE if len(text) > _LONG else 1)
    marks = frozenset(text[start : start + _FRAGMENT] for start in (starts if has_fragments else starts[:1]))
    return _Value(text, rank, marks, has_fragments)


def _entries(obj: Any) -> Iterator[tuple[bytes, bytes]]:
    """A Secret's data, and any `stringData`, at any depth."""
    for parent in _maps(obj):
        for field in ("stringData", "data") if parent.get("kind") == "Secret" else ("stringData",):
            for key, text in _texts(parent.get(field), field):
                content = _encoded(text)
                if field == "data":
                    with suppress(binascii.Error):
                        content = binascii.a2b_base64(b"".join(content.split()), strict_mode=True)
                yield _encoded(key), content


def _maps(value: Any) -> Iterator[dict[str, Any]]:
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), dict):
            yield value
            pending += value.values()
        elif isinstance(value, list):
            pending += value


def _texts(value: Any, key: str) -> list[tuple[str, str]]:
    return [(k, text) for each in _maps({key: value}) for k, text in each.items() if isinstance(text, str)]


# What never to hide

_NAME_FIELDS = {"name", "namespace", "kind", "apiVersion", "serviceAccount"} | {
    f"{what}Name" for what in ("secret", "service", "serviceAccount", "claim", "container", "storageClass")
}
# These hold paths or names as a rule, but a custom resource may keep a token in its `key`.
_PATH_FIELDS = {"path", "subPath", "mountPath", "key", "labels", "matchLabels", "selector"}
_NAME = re.compile(rb"[\w./:-]{1,253}")
_PATH = re.compile(rb"/[a-z\d_./-]*")
_TAG = re.compile(rb"(:[^/]*)?(@.*)?$")
_LIST_KEY = re.compile(rb"(?<=\w)\[\w+=[\w./:@,=-]+\]")
_NAME_AFTER = rb"/[a-z\d][a-z\d.-]*(?![\w@])"


def _shields_of(field: str, text: bytes) -> list[tuple[bytes, _Rank]]:
    """The parts of a field's value that are public, each with the highest rank that it shields."""
    if field == "image":
        return [(text, _Rank.POSSIBLE), (_TAG.sub(b"", text), _Rank.WORD)]
    if field in _NAME_FIELDS and _NAME.fullmatch(text):
        return [(text, _Rank.PASSWORD)]
    return [(text, _Rank.WORD)] if field in _PATH_FIELDS or _PATH.fullmatch(text) else []


def is_public(field: str, text: str) -> bool:
    """Whether a field's value is a name, a path or an image."""
    return bool(_shields_of(field, _encoded(text)))


class Source:
    """Objects that may hold secret values, or their JSON. They are read once, when a text first needs it.

    Whoever keeps the objects keeps this beside them, so the values stay in memory no longer than the objects do.
    A caller's own objects may be of any size, so give a function that makes checked copies of them.
    `earlier` is the last version of the same objects, whose work is reused for the values that are the same.
    """

    __slots__ = ("_earlier", "_public", "_values", "objects")

    def __init__(self, objects: Any, earlier: "Source | None" = None) -> None:
        self.objects = objects
        self._earlier: dict[tuple[bytes, bytes], list[_Value]] = (earlier and earlier._values) or {}
        self._values: dict[tuple[bytes, bytes], list[_Value]] | None = None
        self._public: tuple[set[tuple[bytes, _Rank]], set[bytes]] | None = None

    def values(self) -> Iterable[list[_Value]]:
        if self._values is None:
            holders = (orjson.loads(j) for j in self._json() if b'"Secret"' in j or b'"stringData"' in j)
            entries = (entry for holder in holders for entry in _entries(holder))
            self._values = {entry: self._earlier.get(entry) or list(_values_of(*entry)) for entry in entries}
            self._earlier = {}
        return self._values.values()

    def public(self) -> tuple[set[tuple[bytes, _Rank]], set[bytes]]:
        """The shields in these objects, and their namespaces."""
        if self._public is None:
            shields, namespaces = set(), set()
            for parent in (each for document in self._json() for each in _maps(orjson.loads(document))):
                for field in parent.keys() & {"data", "stringData"}:
                    del parent[field]  # its keys are the user's, and say nothing of what their values are
                for field, value in parent.items():
                    if isinstance(value, str):
                        shields.update(_shields_of(field, value.encode()))
                if isinstance(namespace := parent.get("namespace"), str) and namespace:
                    namespaces.add(namespace.encode())
            self._public = shields, namespaces
        return self._public

    def _json(self) -> Iterator[bytes]:
        objects = self.objects() if callable(self.objects) else self.objects
        for obj in objects if isinstance(objects, list | Iterator) else [objects]:
            with suppress(orjson.JSONEncodeError):  # nested too deeply, which no Secret is
                yield obj if isinstance(obj, bytes) else orjson.dumps(obj)


class Names(Source):
    """Objects that are known to hold no secret value. They are read only once something is to be hidden."""

    __slots__ = ()

    def values(self) -> Iterable[list[_Value]]:
        return ()


class Secrets:
    """The sources that one visit, pass or request has met. More may be added while it is in use."""

    __slots__ = ("_earlier_values", "_finder", "sources")

    def __init__(self, *holders: Any) -> None:
        self.sources: list[Source] = []
        self._earlier_values: set[str] = set()
        self._finder: Finder | None = None
        for holder in holders:
            self.add(holder)

    def add(self, holder: Any) -> None:
        """A Source, or what one is made from."""
        self.sources.append(holder if isinstance(holder, Source) else Source(holder))


_open: ContextVar[tuple[Secrets, ...]] = ContextVar("reconcilekit_secrets", default=())


@contextmanager
def concealing(*holders: Any) -> Iterator[None]:
    """Inside the block, `scrub` also hides the secret values of these objects, or of one `Secrets`."""
    secrets = holders[0] if isinstance(holders[0], Secrets) else Secrets(*holders)
    token = _open.set((*_open.get(), secrets))
    try:
        yield
    finally:
        _open.reset(token)
        secrets._finder = None  # it holds the values of the outer blocks too


def conceal(holder: Any) -> None:
    """Add to the innermost block's `Secrets`, if one is open."""
    for secrets in _open.get()[-1:]:
        secrets.add(holder)


def conceal_earlier(key: str, value: str, field: str = "stringData") -> None:
    """Hide a value that is no longer in its Secret, wherever the innermost block's `Secrets` are used."""
    for secrets in _open.get()[-1:]:
        if value not in secrets._earlier_values:
            secrets._earlier_values.add(value)
            secrets.add({"kind": "Secret", field: {key: value}})


def finder() -> "Finder":
    """What finds the values of all the blocks that are open."""
    if not (blocks := _open.get()):
        return Finder()
    found = blocks[-1]._finder = blocks[-1]._finder or Finder()
    found.take_in(source for secrets in blocks for source in secrets.sources)
    return found


def scrub(text: str) -> str:
    """Call it before a text is cut or escaped."""
    return finder().scrub(text) if text else text


# Finding values in a text

_ESCAPE = re.compile(
    rb"%([\da-fA-F]{2})|\\x([\da-fA-F]{2})|(\\u[dD][89abAB]\w\w\\u\w{4}|\\u[\da-fA-F]{4}|\\[bfnrt])"
    rb"|\\([!-/:-@[-`{-~])|(&(?:amp|lt|gt|quot|apos|#\d{1,3}|#x[\da-fA-F]{2});)"
)
_BASE64 = re.compile(rb"[\w+/-]{6,}(?:\r?\n[\w+/-]+)*={0,2}")
_PROSE = re.compile(rb"[A-Z]?[a-z/_\n-]*")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class Finder:
    """An index of values. False if it has none."""

    def __init__(self) -> None:
        self._sources: dict[Source, None] = {}
        self._marks: set[bytes] = set()
        self._long: list[_Value] = []
        self._short: list[_Value] = []

    def __bool__(self) -> bool:
        return bool(self._long or self._short)

    def take_in(self, sources: Iterable[Source]) -> None:
        for source in sources:
            if source not in self._sources:
                for values in source.values():
                    for value in values:
                        self._marks.update(value.marks)
                        (self._long if value.marks else self._short).append(value)
                self._sources[source] = None

    def scrub(self, text: str, field: str = "", label: str = "") -> str:
        """For the value of a `field`, `label` is what people call it, such as the name of a variable."""
        if not self:
            return text
        encoded = _encoded(text)
        if not (found := list(self._find(encoded, _DECODINGS))):
            return text
        if field in _NAME_FIELDS or not names_credential(_encoded(label)):
            found = self._unshielded(encoded, found, field)
        return with_hidden(encoded, [(start, end) for start, end, _ in found])

    def _find(self, text: bytes, decodings: int) -> Iterator[_Found]:
        yield from self._find_as_it_is(text)
        if not decodings:
            return
        plain, starts, origins = _unescaped(text)
        if plain != text:
            for start, end, rank in self._find(plain, decodings - 1):
                yield _Found(_origin(start, starts, origins), _origin(end, starts, origins), rank)
        for run in _BASE64.finditer(text):
            if _PROSE.fullmatch(run[0]):
                continue
            letters = b"".join(run[0].split())
            # The encoded part may begin anywhere in the run. Only a decoding that reads as text is decoded further.
            for decoded in (_from_base64(letters[skipped:]) for skipped in range(4)):
                if ranks := [each.rank for each in self._find(decoded, (decodings - 1) * decoded.isascii())]:
                    yield _Found(*run.span(), max(ranks))

    def _find_as_it_is(self, text: bytes) -> Iterator[_Found]:
        starts = range(len(text) - _FRAGMENT + 1)
        marks = self._marks.intersection(text[start : start + _FRAGMENT] for start in starts)
        quoted = [value for value in self._long if not marks.isdisjoint(value.marks)] if marks else []
        for value in quoted + [value for value in self._short if value.text in text]:
            for start, end in _occurrences(value.text, text):
                if _stands_alone(value, text, start, end):
                    yield _Found(start, end, value.rank)
        texts = [value.text for value in quoted if value.has_fragments]
        if runs := {each[start : start + _FRAGMENT] for each in texts for start in range(len(each))}:
            cut = ((start, start + _FRAGMENT) for start in starts if text[start : start + _FRAGMENT] in runs)
            yield from (_Found(start, end, _Rank.POSSIBLE) for start, end in _merged(cut))

    def _unshielded(self, text: bytes, found: list[_Found], field: str) -> list[_Found]:
        public = [source.public() for source in list(self._sources)]
        # The namespace and name of an object, and the key of a list's item in a field path.
        patterns = [
            rb"(?<= )" + re.escape(each) + _NAME_AFTER for _, namespaces in public for each in namespaces
        ]
        names = [m.span() for pattern in {*patterns, _LIST_KEY.pattern} for m in re.finditer(pattern, text)]
        own = _shields_of(field, text)
        shields = [each for words, _ in public for each in words if each[0] in text] + own
        passwords = set() if own else set(credential_spans(text))

        def is_shielded(start: int, end: int, rank: _Rank) -> bool:
            if any(first <= start and end <= last for first, last in names):
                return True
            if rank and (start, end) in passwords:
                return False
            # A fragment may reach a character or two past a name, by the punctuation that both have around it.
            slack = 0 if rank or end - start < _FRAGMENT else 2
            return any(
                rank <= highest and word in text[max(end - slack - len(word), 0) : start + slack + len(word)]
                for word, highest in shields
            )

        return [each for each in found if not is_shielded(*each)]


def _stands_alone(value: _Value, text: bytes, start: int, end: int) -> bool:
    """A word inside a longer word is chance, but for the `-p` of a database's command."""
    before, after = text[max(start - 1, 0) : start], text[end : end + 1]
    if len(value.text) < _SHORTEST:
        return before in b"\"'=:" and after in b"\"'@&\n"
    if not _WORD.fullmatch(value.text) or (value.rank and len(value.text) >= _FRAGMENT):
        return True
    return not after.isalnum() and (not before.isalnum() or text.endswith(b"-p", 0, start))


def with_hidden(text: bytes, spans: Iterable[Span]) -> str:
    parts, shown = [], 0
    for start, end in _merged(sorted(spans)):
        parts += [text[shown:start], HIDDEN.encode()]
        shown = end
    joined = b"".join([*parts, text[shown:]])
    try:
        return joined.decode(errors="surrogatepass")
    except UnicodeDecodeError:  # a fragment began or ended inside a character
        return joined.decode(errors="ignore")


def _merged(ordered: Iterable[Span]) -> list[Span]:
    spans: list[Span] = []
    for start, end in ordered:
        if spans and start <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return spans


def _occurrences(part: bytes, text: bytes) -> Iterator[Span]:
    start = text.find(part) if part else -1
    while start >= 0:
        yield start, start + len(part)
        start = text.find(part, start + len(part))


def _unescaped(text: bytes) -> tuple[bytes, list[int], list[int]]:
    """Without the escapes of URLs, XML and backslashes. Also where each escape ends in the result, and in `text`."""
    plain, starts, origins = bytearray(), [0], [0]
    for match in _ESCAPE.finditer(text):
        plain += text[origins[-1] : match.start()]
        try:
            if match[3]:
                plain += orjson.loads(b'"%s"' % match[3]).encode()
            elif match[5]:
                plain += html.unescape(match[5].decode()).encode()
            else:
                plain += match[4] or bytes([int(match[1] or match[2], 16)])
        except orjson.JSONDecodeError:  # half of a surrogate pair
            plain += match[0]
        starts.append(len(plain))
        origins.append(match.end())
    return bytes(plain) + text[origins[-1] :], starts, origins


def _origin(position: int, starts: list[int], origins: list[int]) -> int:
    index = bisect_right(starts, position) - 1
    return origins[index] + position - starts[index]


def _from_base64(text: bytes) -> bytes:
    letters = text.rstrip(b"=").translate(_URL_SAFE)
    letters = letters[:-1] if len(letters) % 4 == 1 else letters
    try:
        return binascii.a2b_base64(letters + b"=" * (-len(letters) % 4), strict_mode=True)
    except binascii.Error:
        return b""


def _is_utf8(text: bytes) -> bool:
    return len(text.decode(errors="ignore").encode()) == len(text)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
