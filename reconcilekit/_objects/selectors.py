"""Label selectors, checked so that a user's text cannot widen one."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from reconcilekit._objects.errors import InputError
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._objects.text import clip

_KEY = r"(?:[a-z0-9][a-z0-9.-]*/)?[A-Za-z0-9][\w.-]*"
_VALUE = r"(?:[A-Za-z0-9][\w.-]*)?"
_TERM = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})(?:\s*(?P<op>==|!=|=)\s*(?P<value>{_VALUE})"
    rf"|\s+(?P<set_op>in|notin)\s*\((?P<values>[\w.,\s-]*)\))?)\s*(?:,(?!$)|$)",
    re.ASCII,
)
_LONGEST = 4096
_OPERATORS = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}


class _Term(NamedTuple):
    key: str
    values: frozenset[str] | None  # None asks only whether the key is there
    negated: bool


class Selector:
    """From kubectl's syntax, or from a mapping of labels that must all be equal."""

    def __init__(self, given: str | Mapping[str, str] | None = None) -> None:
        if isinstance(given, Mapping):
            for key, value in given.items():
                is_text = isinstance(key, str) and isinstance(value, str)
                if not (
                    is_text and re.fullmatch(_KEY, key, re.ASCII) and re.fullmatch(_VALUE, value, re.ASCII)
                ):
                    raise InputError(f"{clip(repr(key), 200)}: {clip(repr(value), 200)} is not a valid label")
            given = ",".join(f"{key}={value}" for key, value in sorted(given.items()))
        self.text = (given or "").strip()
        self._terms: list[_Term] = []
        position = 0
        while position < len(self.text):
            match = _TERM.match(self.text, position) if len(self.text) <= _LONGEST else None
            if match is None:
                raise InputError(
                    f"{clip(self.text, 200)!r} is not a label selector, such as 'tier=web,shard in (a,b)'"
                )
            self._terms.append(_term(match))
            position = match.end()

    @property
    def keys(self) -> set[str]:
        return {term.key for term in self._terms}

    @property
    def canonical(self) -> list[tuple[str, bool, list[str]]]:
        """The same for every spelling and order of the same terms."""
        terms = set(self._terms)
        return sorted((key, negated, sorted(values or ())) for key, values, negated in terms)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(
            (key in labels and (values is None or labels[key] in values)) != negated
            for key, values, negated in self._terms
        )

    def __and__(self, other: "Selector") -> "Selector":
        return Selector(",".join(filter(None, (self.text, other.text))))


def selector_of(given: Obj | None) -> Selector:
    """From a LabelSelector, such as a workload has."""
    terms = [f"{key}={value}" for key, value in (dig(given, "matchLabels") or {}).items()]
    for term in maps_in(dig(given, "matchExpressions")):
        form = _OPERATORS.get(term["operator"], "{}")
        terms.append(form.format(term["key"], ",".join(term.get("values") or ())))
    return Selector(",".join(terms))


def _term(match: re.Match[str]) -> _Term:
    if match["op"]:
        return _Term(match["key"], frozenset([match["value"]]), match["op"] == "!=")
    if match["set_op"]:
        return _Term(
            match["key"], frozenset(map(str.strip, match["values"].split(","))), match["set_op"] == "notin"
        )
    return _Term(match["absent"] or match["key"], None, bool(match["absent"]))
