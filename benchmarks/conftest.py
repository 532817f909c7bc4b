"""Comparisons of one run, and the report that is written from them."""

import statistics
import time
from pathlib import Path

import pytest

from benchmarks.report import table, write_report

_ROWS = []


def pytest_addoption(parser):
    parser.addoption("--report", type=Path, help="a folder for the results file and the chart")
    parser.addoption("--fail-on-miss", action="store_true", help="exit with 1 if a target is missed")


def pytest_configure(config):
    config.addinivalue_line("markers", "on_manifests: it runs on the objects of --corpus, if that is given")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--corpus"):  # the others would only repeat their figures
        items[:] = [item for item in items if item.get_closest_marker("on_manifests")]


def pytest_sessionfinish(session):
    has_missed = not all(row["met"] for row in _ROWS)
    if has_missed and session.config.getoption("--fail-on-miss") and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, exitstatus, config):
    if not _ROWS:
        return
    terminalreporter.write(table(_ROWS))
    if missed := sum(not row["met"] for row in _ROWS):
        terminalreporter.write_line(f"Targets missed: {missed}", red=True)
    is_whole = not any(terminalreporter.stats.get(each) for each in ("deselected", "failed", "error"))
    if is_whole and exitstatus != pytest.ExitCode.INTERRUPTED and (folder := config.getoption("--report")):
        write_report(_ROWS, folder, "corpus" if config.getoption("--corpus") else "generated")


@pytest.fixture
def race(benchmark):
    """The median seconds of each way. They take turns, so that a busy machine slows them alike."""

    def run(ways, rounds, repeats=None, before=lambda name: None, clock=time.perf_counter):
        times = {name: [] for name in ways}

        def one_round():
            for name in ways if len(times[next(iter(ways))]) % 2 == 0 else reversed(ways):
                before(name)
                way, count = ways[name], (repeats or {}).get(name, 1)
                began = clock()
                for _ in range(count):
                    way()
                times[name].append((clock() - began) / count)

        benchmark.pedantic(one_round, rounds=rounds)
        medians = {name: statistics.median(seconds) for name, seconds in times.items()}
        benchmark.extra_info.update(medians)
        return medians

    return run


@pytest.fixture
def compare():
    """Adds a row to the report. A wrong answer fails a benchmark, but a missed target is only reported."""

    def add(work, beside, ours, theirs, *, at_least=None, at_most=None, unit="s", is_peer=False):
        """`at_least` is how many times better we must be, and `at_most` how many times worse we may be.

        The chart has the times beside a peer's. A row with `at_most` is taken for a limit, unless it `is_peer`.
        """
        met = (at_least is None or theirs / ours >= at_least) and (
            at_most is None or ours / theirs <= at_most
        )
        row = {"work": work, "beside": beside, "ours": ours, "theirs": theirs, "unit": unit}
        row["is_peer"] = is_peer or (unit == "s" and not at_most)
        _ROWS.append(row | {"at_least": at_least, "at_most": at_most, "met": met})

    return add
