"""Regular expressions for the API server, which uses Go's RE2. pydantic uses Rust's, or Python's."""

import re

_ESCAPE = r"\\(?:[pP]\{[^}]*\}|[pP].|x[0-9A-Fa-f]{2}|.)"
_CLASS = rf"\[\^?\]?(?:{_ESCAPE}|[^\]\\])*\]"
_TOKEN = re.compile(
    rf"(?P<escape>{_ESCAPE})|(?P<class>{_CLASS})|(?P<flags>\(\?[ims]+\))"
    r"|(?P<open>\((?:\?(?:[ims]*:|P?<\w+>)|(?!\?)))"
    r"|(?P<repeat>(?:[*+?]|\{(?P<least>0|[1-9]\d*)(?:,(?P<most>0|[1-9]\d*)?)?\})\??)|.",
    re.DOTALL,
)
_CATEGORY = r"(?:[LMNPSZ]|\{(?:L[lmotu]?|M[cen]?|N[dlo]?|P[cdefios]?|S[ckmo]?|Z[lps]?)\})"
_SAME_ESCAPE = re.compile(rf"\\(?:[fnrtv]|x..|[pP]{_CATEGORY}|[ -/:;=?@\[-`{{-~])")
# In RE2 these classes are ASCII, and in pydantic Unicode. Their capital forms are thus wider in RE2 already.
_WIDER = {
    r"\d": r"\p{Nd}",
    r"\w": r"\pL\pM\pN\p{Pc}\x{200c}\x{200d}\x{24b6}-\x{24e9}\x{1f130}-\x{1f189}",
    r"\s": r"\s\v\x1c-\x1f\x85\pZ",
}
_MOST_REPEATS = 1000  # nested counts are multiplied


class _BeyondRe2Error(Exception):
    pass


def for_server(pattern: str) -> str | None:
    """A pattern that takes all the text that this one does, or None. It translates only the syntax that it knows."""
    parts, previous = [], ""
    repeats, last = [1], 1  # the highest count within each open group, and within the last item
    try:
        for token in _TOKEN.finditer(pattern):
            kind, text = token.lastgroup or "", token[0]
            if kind == "repeat":
                last *= max(int(token["most"] or token["least"] or 1), 1)
                if previous == "repeat" or last > _MOST_REPEATS:
                    return None
            elif kind == "open":
                repeats.append(1)
                text, last = "(" if text.endswith(">") else text, 1
            elif text == ")" and len(repeats) > 1:
                last = repeats.pop()
            elif text in "(){[\\":
                return None
            else:
                text, last = _class(text) if kind == "class" else _item(text), 1
            repeats[-1], previous = max(repeats[-1], last), kind
            parts.append(text)
    except _BeyondRe2Error:
        return None
    return "".join(parts) if len(repeats) == 1 else None


def from_python_re(pattern: str) -> str:
    """In Python, `$` also matches before a last newline."""
    return _TOKEN.sub(lambda token: r"\n?$" if token[0] == "$" else token[0], pattern)


def _item(text: str) -> str:
    if text in _WIDER:
        return _WIDER[text] if text == r"\d" else f"[{_WIDER[text]}]"
    if text[0] == "\\" and not (text[1] in "DWSAz" or _SAME_ESCAPE.fullmatch(text)):
        raise _BeyondRe2Error
    return text


def _class(text: str) -> str:
    is_negated = text.startswith("[^")
    # Rust nests, intersects and subtracts classes. RE2 would read those signs as characters.
    if re.search(r"\[|&&|--|~~", re.sub(_ESCAPE, "_", text[1:])) or re.search(r"\\[dws]-[^\]]", text):
        raise _BeyondRe2Error

    def member(escape: re.Match[str]) -> str:
        if escape[0] in _WIDER:
            return escape[0] if is_negated else _WIDER[escape[0]]
        if _SAME_ESCAPE.fullmatch(escape[0]) or (escape[0][1] in "DWS" and not is_negated):
            return escape[0]
        raise _BeyondRe2Error

    return re.sub(_ESCAPE, member, text)
