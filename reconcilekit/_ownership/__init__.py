"""Whether a live object is settled, judged by who owns its fields. Nothing here sends a request.

`intent` marks and digests a desired object. `verdict` compares it with the live object, or with the outline
that the cache keeps: `drift` finds what others changed, `merge` what an apply would give, and `takeover` what
an apply alone cannot remove. `reply` reads what the server made of a write.
"""
