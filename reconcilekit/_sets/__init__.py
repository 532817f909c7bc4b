"""Sets: the objects that are reconciled together, and what we store to find them again.

`desired` normalises one of a caller's objects and reads its `policy`. `marks` defines a set and the labels
and annotations that tie a member to it, and `members` reads those off a live object. `scope` is the record
of a set's kinds and namespaces. `revisions` names children by their hash.
"""
