"""Comparing resourceVersions. Those of etcd are numbers that grow; an aggregated server's may be any text."""

from reconcilekit._objects.paths import Obj

Version = int | str  # 0 stands for none, and is older than any other


def parse_version(text: str) -> Version:
    return int(text) if text.isdecimal() and len(text) <= 20 else text or 0


def version_of(obj: Obj) -> Version:
    return parse_version(str(obj["metadata"].get("resourceVersion") or ""))


def is_newer(one: Version, other: Version) -> bool | None:
    """None if the versions cannot tell."""
    if isinstance(one, int) and isinstance(other, int):
        return one > other
    if one == other or not one:
        return False
    return None if other else True
