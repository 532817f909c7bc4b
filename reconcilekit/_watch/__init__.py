"""Watches, and the cache that they fill.

`machine` lists, watches and resumes, and has the public Watch. `cache` keeps one `store` of members
for each kind, and `subscription` reports their changes.
"""
