"""Running one owner's effects, and remembering which are done."""

import time
from collections import Counter

from reconcilekit._controller.calls import Calls
from reconcilekit._controller.conditions import AssessedError, listed, waiting_on
from reconcilekit._controller.options import Settings
from reconcilekit._controller.owner import BehindError, annotating, spec_digest
from reconcilekit._controller.owner_client import OwnerClient
from reconcilekit._controller.status import Reporter
from reconcilekit._http.guards import guarded_as_a_write
from reconcilekit._objects.errors import InputError, ReconcileKitError
from reconcilekit._objects.hiding import scrub
from reconcilekit._objects.identity import is_going
from reconcilekit._objects.paths import Obj
from reconcilekit._objects.text import clip, inert
from reconcilekit._plan.effect import Effect
from reconcilekit._plan.plan import Result
from reconcilekit._reconciler.request import DueEffect
from reconcilekit._reconciler.results import Executed
from reconcilekit._sets import marks
from reconcilekit._telemetry import log, measure
from reconcilekit._waiting import backoff

FIRST_REPEAT, LONGEST_REPEAT = 0.5, 300.0
_AT_ONCE = 0.001  # the seconds until the function is called again after an effect
_VISITS_UNHINDERED = 50  # in a row that run effects, each under a new description
_MARKS_KEPT = 1000  # beside those of the effects that are still yielded

_Marks = dict[str, str]  # from the hash of a description to the hash of its `once`, the oldest first


class Effects:
    __slots__ = (
        "_client",
        "_finished",
        "_not_before",
        "_runs",
        "_settings",
        "_streak",
        "_waits",
        "_yielded",
        "revisit",
        "running",
    )

    def __init__(self, client: OwnerClient, settings: Settings) -> None:
        self._client, self._settings = client, settings
        self.running = ""  # the description of the effect that is running now
        self.revisit: float | None = None  # when the last visit wants the next
        self._yielded: frozenset[str] = frozenset()  # the keys of the last visit's `once` effects
        self._finished: frozenset[str] = frozenset()  # in `finalize`, where an effect is done once it returns
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget the back-off."""
        self._runs: Counter[tuple[str, str]] | None = None  # how many visits in a row ran each effect
        self._streak, self._waits, self._not_before = 0, 0, 0.0

    def due(self, effects: list[Effect]) -> list[Effect]:
        """Those that are not done, in the order of running."""
        if not effects:
            self.start_afresh()
            return []
        wanted: _Marks = {}
        for effect in (each for each in effects if each.once is not None):
            if wanted.setdefault(*(mark := _mark_of(effect))) != mark[1]:
                raise InputError(
                    f"two effects have another `once` for the one description {_named(effect)!r}"
                )
        self._yielded, done = frozenset(wanted), self._marks(self._client.copy.owner)

        def is_done(effect: Effect) -> bool:
            if effect.once is None:
                return effect.description in self._finished
            return _mark_of(effect) in done.items()

        due = [each for each in effects if not is_done(each)]
        if not due:
            self.start_afresh()
        return sorted(due, key=lambda each: each.stage)

    def run(self, due: list[Effect], executed: Executed, calls: Calls, reporter: Reporter) -> Result:
        """Run those of the first stage, if their children are in place. The owner waits for the next call."""
        result = executed.result_or_raise() if executed.effect_waits or not due else executed.result
        if not due:
            return result
        if executed.effect_waits:
            calls.due = f"due: {_named(due[0])}, {executed.effect_waits}"
            return waiting_on(calls.owner, calls.due, result)
        calls.due = f"due: {listed(map(_named, due))}"
        effects = [each for each in due if each.stage == due[0].stage]
        is_back = self._streak > _VISITS_UNHINDERED or any(_mark_of(e) in (self._runs or ()) for e in effects)
        if is_back and (remaining := self._not_before - time.monotonic()) > 0:
            self.revisit = remaining
        else:
            self._run_in_order(effects, due, calls, reporter, executed.result)
        return waiting_on(calls.owner, calls.due, executed.result_or_raise())

    def keep_inherited_marks(self, owner: Obj) -> None:
        """With `adopt`, what ran under the manager's earlier name counts as done. It must once `adopt` is off, too."""
        if self._settings.adopt and not marks.annotation(owner, self._annotation) and self._marks(owner):
            self._store(self._client.read(), {})

    def _run_in_order(
        self, effects: list[Effect], due: list[Effect], calls: Calls, reporter: Reporter, result: Result
    ) -> None:
        last = {each.description: index for index, each in enumerate(due)}
        for index, effect in enumerate(effects):
            live = self._confirmed(calls, is_first=index == 0)
            if effect.once is not None and _mark_of(effect) in self._marks(live).items():
                continue
            if effect.once is not None:  # work that we could not record would run for ever
                self._store(live, dict([_mark_of(effect)]), dry_run=True)
            self.running = _named(effect)
            try:
                with guarded_as_a_write("RUN", self.running):
                    wait = calls.caller.effect(effect)
            except AssessedError as error:
                measure("effects", result="failed")
                raise error.of_effect(self.running, result) from None
            finally:
                self.running = ""
            if wait is not None:
                # Nothing that we watch may tell of its end.
                times = (wait.after or backoff(self._waits, 1, 30), calls.wait.after if calls.wait else None)
                calls.wait, self.revisit, self._waits = wait, min(filter(None, times)), self._waits + 1
                return
            # Effects may share a description, which counts as finished only after the last of them.
            is_last = last[effect.description] == index
            if effect.once is None and is_last and is_going(calls.owner):
                self._finished |= {effect.description}
            self._complete(effect, calls, reporter)
        self._back_off(effects)

    def _confirmed(self, calls: Calls, *, is_first: bool) -> Obj:
        """An effect cannot be undone, so it does not run for an owner that has been paused, deleted or edited.

        An owner that is edited faster than its function runs would get none, so a second attempt runs the first.
        """
        live, was_going = self._client.read(), is_going(calls.owner)
        is_edited = spec_digest(live) != spec_digest(calls.owner) and not (calls.is_fresh and is_first)
        if is_edited or (self._client.copy.is_halted and not was_going):
            self._client.copy.is_doubted = True
            raise BehindError
        return live

    def _complete(self, effect: Effect, calls: Calls, reporter: Reporter) -> None:
        if effect.once is not None:
            self._store_patiently(dict([_mark_of(effect)]))
        measure("effects", result="done")
        log("info", "effect.done", detail=_named(effect))
        if self._settings.events:
            reporter.event(calls.owner, "EffectDone", effect.description, again=True)

    def _back_off(self, ran: list[Effect]) -> None:
        """The function is called again at once. An effect that keeps coming back runs ever less often."""
        earlier = self._runs or Counter()
        self._runs = Counter({mark: earlier[mark] + 1 for mark in map(_mark_of, ran)})
        self._streak, self._waits = self._streak + 1, 0
        repeats = max(*self._runs.values(), self._streak - _VISITS_UNHINDERED)
        delay = backoff(repeats - 1, FIRST_REPEAT, LONGEST_REPEAT) if repeats > 1 else 0
        self._not_before = time.monotonic() + delay
        self.revisit = _AT_ONCE

    # The marks of `once`

    @property
    def _annotation(self) -> str:
        return marks.key_for(marks.ONCE_PREFIX, self._client.manager)

    def _marks(self, owner: Obj) -> _Marks:
        text = marks.annotation(owner, self._annotation)
        if text is None and self._settings.adopt:
            annotations = owner["metadata"].get("annotations") or {}
            text = " ".join(
                value for key, value in sorted(annotations.items()) if key.startswith(marks.ONCE_PREFIX)
            )
        return {key: once for key, _, once in (word.partition(":") for word in (text or "").split())}

    def _store_patiently(self, added: _Marks) -> None:
        """A failure here means that the work runs again, so it is worth a second try."""
        try:
            self._store(self._client.copy.owner, added)
        except ReconcileKitError:
            self._store(self._client.read(), added)

    def _store(self, live: Obj, added: _Marks, *, dry_run: bool = False) -> None:
        done = {key: once for key, once in self._marks(live).items() if key not in added} | added
        for key in [key for key in done if key not in self._yielded][:-_MARKS_KEPT]:
            del done[key]
        text = " ".join(f"{key}:{once}" for key, once in done.items())
        self._client.patch(
            annotating(live, {self._annotation: text}),
            lambda current: marks.annotation(current, self._annotation) == text,
            dry_run=dry_run,
        )


def waits_for(due: list[Effect]) -> DueEffect | None:
    """What the rest of a plan waits for."""
    return DueEffect(due[0].stage, _named(due[0])) if due else None


def _mark_of(effect: Effect) -> tuple[str, str]:
    texts = (effect.description, f"{effect.description}\0{effect.once}")
    key, once = (marks.short_hash(text.encode(errors="surrogatepass"), 16) for text in texts)
    return key, once


def _named(effect: Effect) -> str:
    return inert(clip(scrub(effect.description), 200))
