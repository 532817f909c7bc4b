"""The Reconciler: desired objects in, a settled cluster out.

`reconciler` is the public class, and `engine` holds the parts. One pass over a set takes five steps, each of which
returns a new value:

1. `intents` normalises the caller's objects.
2. `observe` finds their live forms, and `membership` the members that are no longer desired.
3. `decide` makes the plan, without a request. `prune` says what becomes of those members, by the `rules` of deleting,
   and `waits` says what each step waits for.
4. `check` asks the server for a dry run where a verdict needs one.
5. `execute` takes the steps in order, through one of the `writers`: the live one, or the dry run.

Below those, `applier` writes one object, `gate` looks again before anything is deleted, `records` keeps the list of
a set's kinds, `breaker` stops loops, and `memory` holds what outlasts a call.
"""
