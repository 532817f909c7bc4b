"""Holding an offender back for ever longer."""

from dataclasses import dataclass

FIRST_HOLD = 5.0
LONGEST_HOLD = 600.0
# An offender that has needed no write for this long after its last hold starts afresh.
FORGET_AFTER = 120.0


@dataclass(slots=True)
class Hold:
    until: float = 0.0
    length: float = 0.0
    is_reported: bool = False

    def lengthen(self, now: float) -> None:
        self.length = min(self.length * 2 or FIRST_HOLD, LONGEST_HOLD)
        self.until, self.is_reported = now + self.length, False

    def remaining(self, now: float) -> float:
        return self.until - now
