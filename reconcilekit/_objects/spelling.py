"""Telling a slip of the keyboard from another name."""

_SHORTEST_WITH_A_SLIP = 5  # shorter names, such as "host" and "port", are alike by chance


def is_misspelling(written: str, meant: str) -> bool:
    """Whether two names differ only by case, or by one character that is added, dropped, swapped or changed.

    Names that differ in a digit are numbered, and so both meant.
    """
    if written == meant or abs(len(written) - len(meant)) > 1:
        return False
    one, other = written.lower(), meant.lower()
    if one == other:
        return True
    if max(len(one), len(other)) < _SHORTEST_WITH_A_SLIP:
        return False
    while one and one[:1] == other[:1]:
        one, other = one[1:], other[1:]
    while one and one[-1:] == other[-1:]:
        one, other = one[:-1], other[:-1]
    is_one_slip = max(len(one), len(other)) == 1 or (len(one) == 2 and one == other[::-1])
    return is_one_slip and not any(character.isdigit() for character in one + other)
