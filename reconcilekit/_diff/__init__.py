"""Comparing two values, with no knowledge of sets or clusters.

`compare` finds raw differences, and `changes` freezes them, hides Secrets and writes them as text.
`managed_fields` says who owns which field.
"""
