"""One owner as a Controller serves it: all that one visit leaves for the next."""

from collections.abc import Iterator
from contextlib import contextmanager

from reconcilekit._controller.calls import Calls
from reconcilekit._controller.change_causes import ChangeCauses
from reconcilekit._controller.context import Inputs
from reconcilekit._controller.effects import Effects
from reconcilekit._controller.functions import Caller, Functions
from reconcilekit._controller.owner import input_digest
from reconcilekit._controller.owner_client import OwnerClient
from reconcilekit._controller.pacing import Pacing
from reconcilekit._controller.pod_trouble import PodTrouble
from reconcilekit._controller.reads import Query, Reading
from reconcilekit._controller.rolls import Rolls
from reconcilekit._objects.hiding import Source, concealing
from reconcilekit._objects.paths import Obj, dig
from reconcilekit._reconciler.origins import Causes
from reconcilekit._reconciler.reconciler import Reconciler
from reconcilekit._rollout.pacer import Pacer


class Served:
    __slots__ = (
        "_queries",
        "_reads",
        "caller",
        "causes",
        "change_causes",
        "client",
        "earlier_secrets",
        "effects",
        "functions",
        "input",
        "may_have_children",
        "pacing",
        "pod_trouble",
        "rolls",
    )

    def __init__(
        self, reconciler: Reconciler, owner: Obj, functions: Functions, reads: Reading, pacer: Pacer
    ) -> None:
        self.functions, self._reads = functions, reads
        self.client = OwnerClient(reconciler, owner, is_watched=True)
        self.caller, self.causes = Caller(functions), Causes()
        self.effects = Effects(self.client, functions.settings)
        self.pacing = Pacing(self.client, pacer, reads, functions.settings.status is not False)
        self.pod_trouble, self.change_causes = PodTrouble(self.client, reads), ChangeCauses()
        self.rolls = Rolls()
        self.input = b""  # of the copy that the last visit began with
        self.may_have_children = dig(owner, "status", "observedGeneration") is not None
        self._queries: set[Query] = set()
        # Children may still hold the values of a Secret that was deleted since, or that is no longer read.
        self.earlier_secrets: dict[Query, Source] = {}

    @contextmanager
    def visiting(self) -> Iterator[Calls]:
        """Inside the block, what the functions read from Secrets is hidden. Afterwards it wakes the owner."""
        client, is_fresh = self.client, self.client.copy.is_doubted
        owner = client.current()
        if (stated := input_digest(owner)) != self.input:
            self.input = stated
            self.causes.note_edit(client.ref)
            self.effects.start_afresh()
        self.causes.begin_visit()
        self.effects.revisit = self.pod_trouble.revisit = None
        inputs = Inputs(client.engine, self._reads, owner, afresh=self.rolls.begin())
        inputs.secrets.sources += self.earlier_secrets.values()
        calls = Calls(owner, self.caller, inputs, self.causes, is_fresh=is_fresh)
        try:
            with concealing(inputs.secrets):
                yield calls
        finally:
            inputs.is_open = False
            self.earlier_secrets |= inputs.secrets_found
            # After a failure the old queries stay too: the function may not have come as far as to ask again.
            asked = inputs.queries | self.pod_trouble.queries
            dropped = self._queries - asked if calls.has_returned else set()
            self._queries = (self._queries | asked) - dropped
            self._reads.release(client.ref, dropped)

    def close(self) -> None:
        self.caller.interrupt()
        self._reads.release(self.client.ref, self._queries)
