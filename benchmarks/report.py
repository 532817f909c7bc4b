"""The figures of a run, and the tables that are made from them: for the terminal, the manual and the README."""

import json
import os
import platform
import re
from collections import defaultdict
from dataclasses import asdict, dataclass
from importlib.metadata import version

from reconcilekit.testing._programs import DEFAULT_VERSION

RESULTS = "docs/benchmarks.json"
_BETWEEN_MARKERS = re.compile(
    r"(?<=<!-- figures: written by make bench -->\n).*(?=<!-- end of figures -->)", re.DOTALL
)
_SCALES = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "B": [(2**20, "MiB"), (2**10, "KiB"), (1, "B")],
}


@dataclass(frozen=True)
class Row:
    """What one piece of work costs us, and what it costs the way named in `beside`. Less is better."""

    heading: str
    work: str
    beside: str
    ours: float
    theirs: float | None
    unit: str = "s"
    at_least: float | None = None  # a target: how many times better we must be
    at_most: float | None = None  # a target: how many times worse we may be
    limit: float | None = None  # a target: the most that it may cost, in its unit
    is_headline: bool = False  # the README shows it too

    @property
    def target(self):
        if self.limit is not None:
            return f"at most {amount(self.limit, self.unit)}"
        if self.at_least is not None:
            return f"at least {self.at_least} times as fast"
        return "" if self.at_most is None else f"at most {self.at_most} times the cost"

    @property
    def is_missed(self):
        return (
            (self.limit is not None and self.ours > self.limit)
            or (self.at_least is not None and self.ours * self.at_least > self.theirs)
            or (self.at_most is not None and self.ours > self.theirs * self.at_most)
        )

    def cells(self):
        if self.theirs is None:
            return [self.work, amount(self.ours, self.unit), "", self.beside, ""]
        return [
            self.work,
            amount(self.ours, self.unit),
            amount(self.theirs, self.unit),
            self.beside,
            self._ratio(),
        ]

    def _ratio(self):
        if not (self.ours and self.theirs):
            return ""
        times = figure(max(self.ours, self.theirs) / min(self.ours, self.theirs))
        if times == "1":
            return "the same"
        if self.unit != "s":
            share = f"{figure(self.ours / self.theirs)}x as {'much' if self.unit == 'B' else 'many'}"
            return share if self.ours < self.theirs else f"**{share}**"
        return f"{times}x as fast" if self.ours < self.theirs else f"**{times}x as slow**"


def amount(value, unit):
    scales = _SCALES.get(unit, [(1, "")])  # a count's work says what is counted
    size, name = next((scale for scale in scales if value >= scale[0]), scales[-1])
    return f"{figure(value / size)} {name}".strip()


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _lines(rows):
    return "".join(f"| {' | '.join(cells)} |\n" for cells in rows)


_TITLES, _ALIGNMENT = ["Work", "Ours", "Theirs", "Beside", "Ratio"], ["---", "--:", "--:", "---", "---"]


def table(rows):
    return _lines([_TITLES, _ALIGNMENT, *(row.cells() for row in rows)])


def targets(rows):
    judged = ([*row.cells(), row.target, "MISSED" if row.is_missed else "met"] for row in rows if row.target)
    return _lines([[*_TITLES, "Target", "Result"], [*_ALIGNMENT, "---", "---"], *judged])


def beside_the_best(rows):
    """One row for each piece of work, with the peer that does it best."""
    by_work = defaultdict(list)
    for row in rows:
        by_work[row.work].append(row)
    return [min(peers, key=lambda row: row.theirs) for peers in by_work.values()]


def machine():
    return (
        f"{os.cpu_count()} {platform.machine()} cores, with Python {platform.python_version()}, "
        f"Kubernetes {DEFAULT_VERSION} and the official client {version('kubernetes')}"
    )


def publish(root, benchmarks, measured):
    """Write the figures into the results file, the manual and the README.

    `measured` has the rows of the `benchmarks` that passed. The others keep their rows, if those are of this machine.
    """
    results, kept = root / RESULTS, {}
    if results.exists() and (last := json.loads(results.read_text(encoding="utf-8")))["machine"] == machine():
        kept = {name: [Row(**row) for row in rows] for name, rows in last["benchmarks"].items()}
    known = kept | measured
    current = {name: known[name] for name in benchmarks if name in known}
    document = {"machine": machine(), "benchmarks": current}
    results.write_text(json.dumps(document, indent=1, default=asdict) + "\n", encoding="utf-8")

    rows = beside_the_best(row for rows in current.values() for row in rows)
    sections = [
        f"## {heading}\n\n{table(row for row in rows if row.heading == heading)}"
        for heading in dict.fromkeys(row.heading for row in rows)
    ]
    source = f"Measured on {machine()}. The [results file]({results.name}) has every peer's figure.\n"
    _replace_figures(root / "docs/benchmarks.md", "\n".join([source, *sections]))
    _replace_figures(root / "README.md", table(row for row in rows if row.is_headline))


def _replace_figures(page, figures):
    text, found = _BETWEEN_MARKERS.subn(lambda _: f"\n{figures}\n", page.read_text(encoding="utf-8"))
    if not found:
        raise ValueError(f"{page} has lost the comments that mark where its figures go")
    page.write_text(text, encoding="utf-8")
