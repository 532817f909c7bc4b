"""The reads of one owner in a preview: the cluster as it would be after the visits so far."""

from collections.abc import Iterable, Mapping

import orjson

from reconcilekit._controller.reads import Answer, Query, Reads
from reconcilekit._objects.hiding import Source
from reconcilekit._objects.identity import ObjectRef, ref_of
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.plain import packed
from reconcilekit._objects.selectors import Selector


class PretendedReads:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self._queries: set[Query] = set()
        self._written: dict[ObjectRef, tuple[str, Obj | None]] = {}  # the intent, and the object if it stays

    def pretend(self, written: Mapping[ObjectRef, tuple[str, Obj | None]]) -> list[ObjectRef]:
        """Returns what is new. A second dry run of the same intent is not, whatever the server made up for it."""
        news = [ref for ref, (intent, _) in written.items() if self._written.get(ref, (None,))[0] != intent]
        for ref in news:
            intent, obj = written[ref]
            if obj is not None:  # a dry run leaves the resourceVersion as it was
                metadata = {key: value for key, value in obj["metadata"].items() if key != "managedFields"}
                metadata["resourceVersion"] = metadata.get("resourceVersion", "") + "1"
                obj = obj | {"metadata": metadata}
            self._written[ref] = (intent, obj)
        return news

    def among(self, refs: Iterable[ObjectRef]) -> list[ObjectRef]:
        """Those that the function may have read."""
        return [ref for ref in refs if any(_may_pick(query, ref) for query in self._queries)]

    def read(self, owner: ObjectRef, query: Query, *, afresh: bool = False) -> Answer:
        self._queries.add(query)
        answer = self._reads.read(owner, query, afresh=afresh)
        if not (written := {ref: obj for ref, (_, obj) in self._written.items() if _may_pick(query, ref)}):
            return answer
        found = {ref_of(obj): obj for obj in orjson.loads(answer.objects)} | written
        picks = Selector(query.selector).matches
        objects = packed(
            [obj for _, obj in sorted(found.items()) if obj and picks(obj["metadata"].get("labels") or {})]
        )
        # The values that are replaced must stay hidden too.
        return answer._replace(objects=objects, secrets=Source([answer.objects, objects]))

    def release(self, owner: ObjectRef, queries: set[Query]) -> None:
        """The next owner may read the same."""

    def readers_of(self, query: Query, key: tuple[str, str]) -> set[ObjectRef]:
        return self._reads.readers_of(query, key)


def _may_pick(query: Query, ref: ObjectRef) -> bool:
    is_of_kind = (query.resource.group, query.resource.kind) == ref[:2]
    return is_of_kind and query.namespace in ("", ref.namespace) and query.name in ("", ref.name)
