"""Comparing two lists of lines, as hunks with context.

difflib takes quadratic time or worse, so it gets only small pieces: what lies between the lines that each
side has just once, as in a patience diff.
"""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

_CONTEXT = 3
_PIECE = 64  # lines of each side that difflib gets at once
_BUDGET = 500_000  # pairs of lines that difflib gets in all. After that, lines are compared by position


class Block(NamedTuple):
    """Lines that were replaced, and those that replace them. One of the two may be empty."""

    old: range
    new: range


def hunks(old: list[str], new: list[str]) -> Iterator[tuple[Block, list[Block]]]:
    """Each hunk's extent with its context, and the blocks that differ within it."""
    groups: list[list[Block]] = []
    for (i, j), (next_i, next_j) in pairwise([(-1, -1), *_matches(old, new), (len(old), len(new))]):
        if next_i > i + 1 or next_j > j + 1:
            if not groups or i + 1 - groups[-1][-1].old.stop > 2 * _CONTEXT:
                groups.append([])
            groups[-1].append(Block(range(i + 1, next_i), range(j + 1, next_j)))
    for blocks in groups:
        above, below = min(_CONTEXT, blocks[0].old.start), min(_CONTEXT, len(old) - blocks[-1].old.stop)
        sides = zip(blocks[0], blocks[-1], strict=True)
        yield Block(*(range(first.start - above, last.stop + below) for first, last in sides)), blocks


def _matches(old: list[str], new: list[str]) -> Iterator[tuple[int, int]]:
    """The positions of the lines that stay, in order."""
    budget, i, j = _BUDGET, 0, 0
    for anchor in [*_anchors(old, new), (len(old), len(new))]:
        end_i, end_j = anchor
        while i < end_i and j < end_j and old[end_i - 1] == new[end_j - 1]:
            end_i, end_j = end_i - 1, end_j - 1
        while i < end_i and j < end_j:
            if old[i] == new[j]:
                yield i, j
            elif budget > 0:
                ours, theirs = old[i : min(i + _PIECE, end_i)], new[j : min(j + _PIECE, end_j)]
                budget -= len(ours) * len(theirs)
                # Only the first match is trusted: the ends of the pieces are arbitrary.
                first = SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()[0]
                i, j = i + first.a, j + first.b
                continue
            i, j = i + 1, j + 1
        i, j = anchor[0] + 1, anchor[1] + 1
        yield from zip(range(end_i, min(i, len(old))), range(end_j, j), strict=False)


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The longest run, in the order of both sides, of lines that each side has once."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    ends: list[int] = []  # for each length, the lowest place at which a run of that length ends
    previous: dict[int, tuple[int, int | None]] = {}
    for i, line in enumerate(old):
        if (j := places.get(line)) is not None:
            length = bisect(ends, j)
            previous[j] = i, ends[length - 1] if length else None
            ends[length : length + 1] = [j]
    run, last = [], ends[-1] if ends else None
    while last is not None:
        run.append((previous[last][0], last))
        last = previous[last][1]
    return run[::-1]
