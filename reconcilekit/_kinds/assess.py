"""The readiness of an object that the caller holds."""

from collections.abc import Iterable
from typing import Any

from reconcilekit._kinds.normalise import drop_nulls
from reconcilekit._kinds.readiness import Readiness
from reconcilekit._kinds.table import KindRule, Kinds
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.identity import checked_type, group_of
from reconcilekit._objects.reading import only_source


def readiness(obj: Any, rules: Iterable[KindRule] = ()) -> Readiness:
    """Whether an object, as it was read from a cluster, does its job yet. It sends no request.

    With no CRD to ask, we expect a status of every custom resource. For a kind that has none, give a rule.
    """
    rules = list(rules) if isinstance(rules, Iterable) else [rules]
    if not all(isinstance(rule, KindRule) for rule in rules):
        raise InputError("rules: each must be a KindRule")
    with only_source(obj) as source:
        live = source.copy()
        api_version, kind = checked_type(live)
        drop_nulls(live, (), built_in=False)
        if not isinstance(live.setdefault("metadata", {}), dict):
            raise InputError("metadata: must be a map")
    return Kinds(rules).of(group_of(api_version), kind).readiness(live, has_status=True)
