"""Comparing two values, with no knowledge of sets or clusters.

`compare` finds raw differences, and `changes` freezes them, hides Secrets and writes them as text,
with `as_yaml` for whole values and `hunks` for long texts. `managed_fields` says who owns which field.
"""
