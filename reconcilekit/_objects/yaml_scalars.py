"""What an unquoted YAML scalar means to kubectl, which is not what it means to PyYAML.

Dates, `=` and `12:30` stay text; `y` and `n` are booleans; `1e3` and `0o17` are numbers.
"""

import math
import re
from typing import Any

_WORDS: dict[str, Any] = {
    **dict.fromkeys(["y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"], True),
    **dict.fromkeys(["n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"], False),
    **dict.fromkeys(["", "~", "null", "Null", "NULL"], None),
    **dict.fromkeys([".nan", ".NaN", ".NAN"], math.nan),
    **{sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")},
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO]?[0-7]+|0[bB][01]+|0|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NUMBER_STARTS = frozenset("+-.0123456789")


def resolve(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_STARTS:
        return text
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        bare_octal = match[1][0] == "0" and match[1].isdigit()
        integer = int(digits, 8 if bare_octal else 0)
        if -(2**63) <= integer < 2**64:
            return integer
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        # On its way through JSON, 3.0 becomes 3.
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


def key_text(key: bool | int | float) -> str:
    """JSON keys are text, so `8080:` becomes "8080" and `on:` becomes "true"."""
    return str(key).lower()
