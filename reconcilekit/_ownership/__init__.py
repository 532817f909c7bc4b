"""Whether a live object is settled, judged by who owns its fields. Nothing here sends a request.

`intent` marks and digests a desired object. `verdict` compares it with the live object, or with the `outline`
that the cache keeps: `drift` finds what others changed, `takeover` which of their fields become ours, and
`merge` what an apply would give. `leftovers` finds what an apply cannot remove, and `reply` reads what the
server made of a write.
"""
