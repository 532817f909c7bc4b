"""Reading many objects directly, in few requests."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import TypeVar

from reconcilekit._api.client import METADATA_LIST, PAGE_SIZE, Api
from reconcilekit._api.errors import ignoring, is_forbidden, is_not_found, is_unlistable
from reconcilekit._api.wire import Resource
from reconcilekit._objects.errors import ApiError
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._sets.marks import SET_LABEL, ObjectSet
from reconcilekit._sets.members import is_member
from reconcilekit._waiting import FEW_REQUESTS, map_parallel

# From this many objects on, one list is cheaper than a GET each.
_WORTH_A_LIST = 3
# The server walks a whole namespace for a list, and one for each owner would grow with the square of a fleet.
_WORTH_A_LIST_IN_FLEET = 50
_GETS_PER_PAGE = 20
_Value = TypeVar("_Value")


class Reader:
    def __init__(self, api: Api, width: int) -> None:
        self._api, self._width = api, width

    def require(
        self, wanted: Mapping[ObjectRef, Resource], object_set: ObjectSet, *, are_unlabelled: bool = False
    ) -> dict[ObjectRef, Obj]:
        """Those that exist. A read that is forbidden raises."""
        if not wanted:
            return {}
        found, forbidden = self.read(wanted, wanted.keys() if are_unlabelled else (), object_set)
        for error in forbidden.values():
            raise error
        return found

    def read(
        self,
        wanted: Mapping[ObjectRef, Resource],
        unlabelled: Collection[ObjectRef],
        object_set: ObjectSet,
        *,
        in_fleet: bool = False,
    ) -> tuple[dict[ObjectRef, Obj], dict[ObjectRef, ApiError]]:
        """Those that exist, and those that we may not read.

        The `unlabelled` are known not to carry the set's label, if they exist at all.
        """
        forbidden: dict[ObjectRef, ApiError] = {}
        found: dict[ObjectRef, Obj] = {}
        grouped = partial(_grouped, at_least=_WORTH_A_LIST_IN_FLEET if in_fleet else _WORTH_A_LIST)
        by_kind = grouped((ref for ref in wanted if ref not in unlabelled), lambda ref: (wanted[ref], ""))
        doubted = set(unlabelled)
        lists = [
            partial(self._labelled, resource, refs, object_set) for (resource, _), refs in by_kind.items()
        ]
        for refs, members in zip(by_kind.values(), self._run(lists), strict=True):
            if members is not None:
                found |= {ref: members[ref] for ref in refs if ref in members}
                doubted.update(ref for ref in refs if ref not in members)

        by_scope = grouped(sorted(doubted), lambda ref: (wanted[ref], ref.namespace))
        checks = [partial(self._absent, *scope, refs) for scope, refs in by_scope.items()]
        absent = set().union(*self._run(checks))
        rest = [ref for ref in wanted if ref not in found and ref not in absent]

        def get(ref: ObjectRef) -> Obj | None:
            try:
                return self._api.get(wanted[ref], ref)
            except ApiError as error:
                if not is_forbidden(error):
                    raise
                forbidden[ref] = error
            return None

        objects = map_parallel(get, rest, self._width)
        found |= {ref: live for ref, live in zip(rest, objects, strict=True) if live is not None}
        return found, forbidden

    def members(
        self, resource: Resource, namespaces: Collection[str], object_set: ObjectSet
    ) -> dict[ObjectRef, Obj]:
        """The objects that carry the set's label. That alone does not make them members."""
        selector = f"{SET_LABEL}={object_set.id}"
        if not resource.namespaced or len(namespaces) > 1:
            try:
                return {ref_of(item): item for item in self._api.list(resource, "", selector)}
            except ApiError as error:
                if not is_forbidden(error) or not resource.namespaced:
                    raise
        return {
            ref_of(item): item
            for name in sorted(namespaces)
            for item in self._api.list(resource, name, selector)
        }

    def search(self, resources: Iterable[Resource], object_set: ObjectSet) -> list[ObjectRef]:
        """The members among all these kinds, wherever we may list them. It is for a set whose record is lost."""

        selector = f"{SET_LABEL}={object_set.id}"

        def members_of(resource: Resource) -> list[ObjectRef]:
            for namespace in ("", object_set.namespace) if resource.namespaced else ("",):
                with ignoring(is_unlistable):
                    pages = self._api.pages(resource, namespace, selector, METADATA_LIST)
                    return [ref_of(item) for page in pages for item in page if is_member(item, object_set)]
            return []

        listable = [resource for resource in resources if resource.watchable and resource.kind != "Event"]
        return [ref for refs in map_parallel(members_of, listable, self._width) for ref in refs]

    def _run(self, tasks: list[partial[_Value]]) -> list[_Value]:
        """Decoding a list holds the GIL, so threads for a few of them add more CPU than they save time."""
        return map_parallel(lambda task: task(), tasks, self._width if len(tasks) > FEW_REQUESTS else 1)

    def _labelled(
        self, resource: Resource, refs: list[ObjectRef], object_set: ObjectSet
    ) -> dict[ObjectRef, Obj] | None:
        try:
            return self.members(resource, {ref.namespace for ref in refs}, object_set)
        except ApiError as error:
            if not is_unlistable(error):
                raise
            return {} if is_not_found(error) else None

    def _absent(self, resource: Resource, namespace: str, refs: list[ObjectRef]) -> set[ObjectRef]:
        """Those that a list of names shows to be absent. It gives up where GETs would be cheaper."""
        absent = set(refs)
        try:
            for count, page in enumerate(self._api.pages(resource, namespace, accept=METADATA_LIST), 1):
                absent.difference_update(map(ref_of, page))
                if len(page) >= PAGE_SIZE and count * _GETS_PER_PAGE > len(refs):
                    return set()
        except ApiError as error:
            if not is_unlistable(error):
                raise
            return absent if is_not_found(error) else set()
        return absent


def _grouped(
    refs: Iterable[ObjectRef], key: Callable[[ObjectRef], tuple[Resource, str]], at_least: int
) -> dict[tuple[Resource, str], list[ObjectRef]]:
    groups = defaultdict(list)
    for ref in refs:
        groups[key(ref)].append(ref)
    return {scope: group for scope, group in groups.items() if len(group) >= at_least}
