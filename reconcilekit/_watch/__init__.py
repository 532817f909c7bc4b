"""Watches, and the cache that they fill.

`machine` lists, watches and resumes, as often as `pacing` allows. `watch` is its public form and `from_now`
the doctor's. `cache` keeps one `store` of members for each kind, and `subscription` reports their changes.
"""
