"""Comparing two values, with no knowledge of sets or clusters.

`equality` says when two values mean the same, and `lists` which items of two lists are the same item. With
them `edits` finds raw differences, `changes` freezes those and hides Secrets, and `render` writes them as
text. `diff` is the public function over all three. `managed_fields` says who owns which field.
"""
