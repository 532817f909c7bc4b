"""Kubernetes quantities, such as `250m` and `2Gi`."""

import math
import re
from fractions import Fraction
from typing import Any

_QUANTITY = re.compile(
    r"([-+]?(?:[0-9]{1,64}(?:\.[0-9]{0,64})?|\.[0-9]{1,64}))"
    r"(?:([KMGTPE])i|([numkMGTPE])|[eE]([-+]?[0-9]{1,3}))?"
)
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_LARGEST_BINARY = 2**63 - 1


def nano_units(value: Any) -> int | None:
    """A quantity's exact value in billionths, or None for what is no quantity.

    The official client's `parse_quantity` takes spellings that the server rejects, and rounds otherwise.
    """
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    match = _QUANTITY.fullmatch(str(value).strip())
    if match is None:
        return None
    digits, binary, decimal, exponent = match.groups()
    amount = Fraction(digits)
    if binary:
        magnitude = min(abs(amount) * 1024 ** ("KMGTPE".index(binary) + 1), Fraction(_LARGEST_BINARY))
    else:
        magnitude = abs(amount) * Fraction(10) ** (_POWERS_OF_TEN[decimal] if decimal else int(exponent or 0))
    nanos = math.ceil(magnitude * 10**9)  # the server rounds away from zero
    return -nanos if amount < 0 else nanos
