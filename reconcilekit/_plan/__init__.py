"""Action plans, and what came of applying them.

A `plan` is an immutable list of what is done to each object, an `action`. The reconciler makes plans against
a cluster, and `offline` from values alone. `secret_edits` takes passwords out of the changes as they are made.
"""
