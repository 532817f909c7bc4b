"""Telling a password from a name, and finding the passwords inside a URL or a configuration file."""

import re
from collections.abc import Iterator

Span = tuple[int, int]

_CREDENTIAL = re.compile(
    rb"passw(or)?d|(pass(phrase)?|pwd|token|credentials?|authorization|clientsecret"
    rb"|(^|[^a-z])(pw|auth|secret|salt|pin)|([^a-z]|api|access|secret|private|license)key)\d*$",
    re.IGNORECASE,
)
_IDENTITY = re.compile(
    rb"(user(name)?|host(name)?|database|dbname|namespace|image|path|directory|(^|[^a-z])(name|login|db|port|dir|file"
    rb"|server|schema|region|bucket|registry|repository|tag|version|type|provider|driver|sslmode))$",
    re.IGNORECASE,
)
_WHOSE = re.compile(rb"(user|login|host|server|database|db|registry)$", re.IGNORECASE)  # as in PASSWORD_DB
_GENERATED = re.compile(rb"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[\w-]{16,}")
_NAME = re.compile(rb"[\w./:-]{1,253}")
_SWITCHES = {b"true", b"false", b"yes", b"no", b"on", b"off", b"null", b"none"}

# A key, then its value: key=value, "key": "value", <key>value, key value. A look-ahead, since a value may be a key.
_SETTING = re.compile(
    rb"""(?<![\w.-])(?=([\w.-]{2,80})(["']?[ \t]*(?:=>|[:=>])[ \t]*|["']?,[ \t]*(?=["'])|[ \t]+)"""
    rb"""(?:"((?:[^"\\\n]|\\.){1,4096})"|'((?:[^'\n]|''){1,4096})'|([^\s"'][^\r\n]{0,255})))"""
)
_VALUE_ENDS = [re.compile(pattern) for pattern in (rb"\s|$", rb"""[\s,;&<"'}]|$""", rb";|\s+#|\s*$")]
_IN_URL = re.compile(rb"""(?:://|^|(?<=[\s"'=]))[\w.%+@-]{0,128}:(?!//)([^\s"]{1,512})@(?!sha256:)[\w(\[/]""")
# The lines of .pgpass and htpasswd, and of PgBouncer's list of users.
_LAST_FIELD = re.compile(
    rb'^(?:(?:[\w.*-]+:){4}|[\w.@-]+:(?!//|\d+\r?$)|"[\w.@-]+" "(?=\S+"))(\S+?)"?\r?$', re.MULTILINE
)
_TOKEN = re.compile(rb"""(?<![^\s"'=,;<>])[^\s"'=,;<>]{8,}(?![^\s"'=,;<>])(?!["']?[ \t]*[:=>])""")
_ORDINARY = re.compile(
    rb"[A-Za-z][a-z]{0,11}\W?|[\W\d]+|/.*|.*://.*|.*:|[a-z][a-z\d-]*(\.[a-z][a-z\d-]*)+(:\d+)?"
)


def names_credential(key: bytes) -> bool:
    """Whether a key such as `DB_PASSWORD` says that its value is one. `PASSWORD_FILE` does not."""
    return bool(_CREDENTIAL.search(key) and (_WHOSE.search(key) or not _IDENTITY.search(key)))


def is_identity(key: bytes, value: bytes) -> bool:
    """Whether this is a setting such as `user: postgres`, whose value also stands in names, paths and images.

    A key may also be the name of an account, such as `appuser`, with that account's password as its value.
    """
    is_named = _IDENTITY.search(key) and _NAME.fullmatch(value)
    return bool(is_named and not (names_credential(key) or _GENERATED.fullmatch(value)))


def is_switch(value: bytes) -> bool:
    return value.lower() in _SWITCHES


def credential_spans(text: bytes) -> Iterator[Span]:
    """Where the syntax says that a password stands. Formats end a bare value differently, so each end is given."""
    for pattern in (_IN_URL, _LAST_FIELD):
        yield from (match.span(1) for match in pattern.finditer(text))
    for match in _SETTING.finditer(text):
        if not names_credential(match[1]):
            continue
        start, end = match.span(match.lastindex or 0)
        ends = {end}
        if match[5]:
            ends = {start + stop.start() for each in _VALUE_ENDS if (stop := each.search(match[5]))}
        yield from ((start, end) for end in ends if end > start and not is_switch(text[start:end]))


def unusual_tokens(text: bytes) -> set[bytes]:
    """The values in a file that could be passwords under any key: all but words, numbers, hosts and paths."""
    settings = (
        (match[1], (match[match.lastindex or 0].split() or [b""])[0]) for match in _SETTING.finditer(text)
    )
    identities = {value for key, value in settings if is_identity(key, value)}
    return {token for token in _TOKEN.findall(text) if not _ORDINARY.fullmatch(token)} - identities
