"""Running a pod or a Job to completion.

`runner` starts a run, which gets events from the shared `watches`. `outcome` reads from them how it ended.
"""
