"""Running a pod or a Job to completion.

`runner` builds a `spec` and starts a `run`, which gets events from the shared `watches`. `progress` follows
those events, and `outcome` reads from a status how the run ended.
"""
