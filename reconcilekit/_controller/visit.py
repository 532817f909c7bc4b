"""One visit to one owner. The loop, a preview and `assert_converges` all make it."""

import time
from dataclasses import replace

from reconcilekit._controller.calls import Calls
from reconcilekit._controller.cleanup import childrens_request
from reconcilekit._controller.effects import waits_for
from reconcilekit._controller.owner import BehindError, OwnerGoneError, check_whole, input_digest, spec_digest
from reconcilekit._controller.report import Visited
from reconcilekit._controller.rolls import with_drains_in_time
from reconcilekit._controller.served import Served
from reconcilekit._controller.visit_writer import VisitWriter
from reconcilekit._objects.identity import is_going
from reconcilekit._objects.limits import was_cut
from reconcilekit._reconciler.decide import decide
from reconcilekit._reconciler.engine import measure_reconcile
from reconcilekit._reconciler.results import PLANS_AT_MOST
from reconcilekit._reconciler.steps import Plan
from reconcilekit._reconciler.waits import with_effect


def visit(served: Served, writer: VisitWriter) -> Visited:
    """It raises only OwnerGoneError and CancelledError. Any other failure is reported, and returned."""
    engine, pacing = served.client.engine, served.pacing
    with served.visiting() as calls:
        try:
            if not served.functions.picks(calls.owner) and not is_going(calls.owner):
                raise BehindError
            if not pacing.begin(calls):  # paused, or being deleted
                return writer.report(calls, writer.attend_to_halted(calls))
            check_whole(was_cut(served.client.copy.body))
            writer.prepare(calls)
            children, stated_effects, wait = calls.call(served.functions.children)
            if served.client.copy.is_halted:
                raise BehindError
            settings, only = served.functions.settings, bool(stated_effects) and not children
            request = childrens_request(served.client, settings, calls.owner, wait, has_only_effects=only)
            effects = served.effects.due(stated_effects)
            pacing.reconsider(calls)

            began, key = time.monotonic(), [(each.stage, each.description, each.once) for each in effects]
            executed = writer.recall(children, request, (key, pacing.is_held))
            for attempt in range(0 if executed else PLANS_AT_MOST):
                with engine.locked(request):
                    desired = engine.desire(children, request)
                    observed = engine.observe(desired, may_assume_new=attempt == 0)
                    plan = engine.check(decide(desired, observed))
                    effects = with_drains_in_time(effects, plan)
                    plan = pacing.pace(plan, effects, calls)
                    plan = served.rolls.gate(with_effect(plan, waits_for(pacing.allowed(effects))))
                    plan = writer.add_finalizer(_confirmed(plan, served, calls))
                    latest = writer.execute(plan, calls)
                    engine.remember(children, request, plan, latest, (key, pacing.is_held))
                served.may_have_children |= bool(children)
                if not (executed := latest.after(executed)).is_stale:
                    break
            assert executed is not None
            measure_reconcile(began, None if executed.has_failed else executed.result)

            writer.tidy_finalizers(executed, request)
            return writer.report(calls, writer.run_effects(pacing.allowed(effects), executed, calls))
        except OwnerGoneError:
            raise
        except BehindError as error:  # there is nothing to report: the next visit has the newer owner
            return Visited(error)
        except BaseException as error:
            return writer.report(calls, error)


def _confirmed(plan: Plan, served: Served, calls: Calls) -> Plan:
    """Read the owner before deleting or creating. Our copy may be behind, and a child may have gone with it."""
    if not (plan.deletes or (plan.creates and served.may_have_children)):
        return plan
    live = served.client.read()
    if input_digest(live) == served.input:
        return plan
    if served.client.copy.is_halted or not calls.is_fresh:
        served.client.copy.is_doubted = True
        raise BehindError
    # The owner changes faster than its function runs, so waiting for a quiet moment would mend nothing.
    if spec_digest(live) == spec_digest(calls.owner):
        return plan
    # Without a proof it is not recalled: the next visit must delete, even if its children are the same.
    return replace(plan, proof=None).without_deletes("the owner's spec has changed since this was planned")
