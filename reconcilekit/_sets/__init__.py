"""Sets: the objects that are reconciled together, and what we store to find them again.

`desired` normalises one of a caller's objects and reads its `policy`. `marks` defines a set, its record, and
the labels and annotations that tie a member to it. `members` reads those off a live object.
"""
