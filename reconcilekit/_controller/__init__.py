"""The loop around a Reconciler.

`controller` watches the owners and offers them to `loop`, whose workers take them from `queue`. Each worker makes a
`visit`, which is the place to start reading. A visit `calls` the user's `functions` with a `context`, whose `reads`
wake the owner again. It plans the children, asks `pacing` whether a release may go on, and writes through a
`visit_writer`. That keeps the `finalizer`, runs `effects` and a deleted owner's `cleanup`, and makes the `report`.
A `preview` is the same visit with a writer that stores nothing.

`owner_copy` knows how current our copy of an owner is, and `served` holds the rest that one visit leaves for the next.
`status` writes a report: `conditions` finds the words, `status_patch` the patch, and `events` records Events.
"""
