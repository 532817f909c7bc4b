"""What still needs a member after its owner's deletion: the claims that a generated value unlocks, or `finalize`.

Each such need is a word, and the words are stored: on the member, or in a note of the record.
"""

from reconcilekit._objects.identity import ref_of
from reconcilekit._objects.paths import Obj, dig, maps_in
from reconcilekit._sets import marks

CLAIM = ("", "PersistentVolumeClaim")
STATEFUL_SET = ("apps", "StatefulSet")
NEEDED_BY_ANNOTATION = marks.NEEDED_BY_ANNOTATION  # it also says that a missing reference is no orphaning
FINALIZE = "finalize"
CLAIMS_NOTE = "claims"
_MEMBERS, _TEMPLATE = "members:", "template:"


def words_in(text: str | None) -> frozenset[str]:
    return frozenset((text or "").replace(",", " ").split())


def as_text(words: frozenset[str]) -> str:
    return ",".join(sorted(words))


def needed_by(live: Obj) -> frozenset[str]:
    return words_in(marks.annotation(live, NEEDED_BY_ANNOTATION))


def claims_of(obj: Obj) -> frozenset[str]:
    """The word for a claim that is a member, or one for each claim template of a StatefulSet."""
    ref = ref_of(obj)
    if ref[:2] == CLAIM:
        return frozenset([_MEMBERS + ref.namespace])
    templates = maps_in(dig(obj, "spec", "volumeClaimTemplates")) if ref[:2] == STATEFUL_SET else []
    return frozenset(
        f"{_TEMPLATE}{ref.namespace}/{dig(each, 'metadata', 'name')}-{ref.name}" for each in templates
    )


def leaves_claims(obj: Obj) -> bool:
    """Whether this is a StatefulSet whose claims stay when it is deleted."""
    policy = dig(obj, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")
    return ref_of(obj)[:2] == STATEFUL_SET and policy != "Delete"


def of_templates(words: frozenset[str]) -> frozenset[str]:
    return frozenset(word for word in words if word.startswith(_TEMPLATE))


def namespaces_of(words: frozenset[str]) -> set[str]:
    return {word.partition(":")[2].partition("/")[0] for word in words} - {""}


def outside(words: frozenset[str], namespaces: set[str]) -> frozenset[str]:
    return frozenset(word for word in words if namespaces_of(frozenset([word])).isdisjoint(namespaces))


def is_among(claim: Obj, words: frozenset[str], set_id: str) -> bool:
    ref = ref_of(claim)
    stem, _, ordinal = ref.name.rpartition("-")
    if ordinal.isdigit() and f"{_TEMPLATE}{ref.namespace}/{stem}" in words:
        return True
    return _MEMBERS + ref.namespace in words and marks.has_member_hash(claim, set_id)
