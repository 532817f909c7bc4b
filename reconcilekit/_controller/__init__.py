"""The loop around a Reconciler.

`controller` watches the owners and offers them to `loop`, whose workers take them from `queue`. A `visit` calls the
user's `functions`, keeps the `finalizer`, reconciles, and reports through `status`: `conditions` finds the words,
`status_patch` writes them, and `events` records Events.
"""
