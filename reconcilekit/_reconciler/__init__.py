"""The Reconciler: desired objects in, a settled cluster out.

`reconciler` is the public class, and `engine` runs one call. In each pass `intents` reads the caller's objects,
`planner` decides what to write and `pruner` what has left, all into a `work.Work`. `executor` then takes the steps in
order: `writer` sends each write, and all that deletes passes `gate`. `records` keeps the list of a set's kinds,
`breaker` stops loops, and `memory` holds what outlasts a call.
"""
