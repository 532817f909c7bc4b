"""The loop around a Reconciler.

`controller` watches the owners and offers them to `loop`, whose workers take them from `queue`. A `visit` calls the
user's `functions` with a `context`, whose `reads` wake the owner again. It keeps the `finalizer`, reconciles, or for a
deleted owner runs the `cleanup`. It reports through `status`: `conditions` finds the words, `status_patch` writes
them, and `events` records Events.
"""
