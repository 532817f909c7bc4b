"""Watches, and the cache that they fill.

`machine` lists, watches and resumes, and has the public Watch. `informers` runs a watch for each kind in use.
`cache` keeps a `store` of members for each, and `subscription` reports their changes.
"""
