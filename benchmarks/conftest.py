"""Comparisons of one run, and the report that is written from them."""

import json
import statistics
import time
from pathlib import Path

import pytest

from benchmarks.report import write_report

_ROWS = []


def pytest_addoption(parser):
    parser.addoption("--report", type=Path, help="a folder for the table and the chart")


def pytest_terminal_summary(terminalreporter, config):
    if _ROWS and (folder := config.getoption("--report", None)):
        corpus = config.getoption("--corpus")
        terminalreporter.write(write_report(_ROWS, folder, corpus.name if corpus else "generated"))


@pytest.fixture
def race(benchmark):
    """The median seconds of each way. They take turns, so that a busy machine slows them alike."""

    def run(ways, rounds, repeats=None, before=lambda name: None):
        times = {name: [] for name in ways}

        def one_round():
            for name in ways if len(times[next(iter(ways))]) % 2 == 0 else reversed(ways):
                before(name)
                way, count = ways[name], (repeats or {}).get(name, 1)
                began = time.perf_counter()
                for _ in range(count):
                    way()
                times[name].append((time.perf_counter() - began) / count)

        benchmark.pedantic(one_round, rounds=rounds)
        medians = {name: statistics.median(seconds) for name, seconds in times.items()}
        benchmark.extra_info.update(medians)
        return medians

    return run


@pytest.fixture
def compare():
    """Adds a row to the report. A missed target fails the benchmark, after all of its rows are in."""
    missed = []

    def add(work, beside, ours, theirs, *, at_least=None, at_most=None, unit="s"):
        """`at_least` is how many times better we must be, and `at_most` how many times worse we may be."""
        met = (at_least is None or theirs / ours >= at_least) and (
            at_most is None or ours / theirs <= at_most
        )
        row = {"work": work, "beside": beside, "ours": ours, "theirs": theirs, "unit": unit}
        _ROWS.append(row | {"at_least": at_least, "at_most": at_most, "met": met})
        if not met:
            missed.append(json.dumps(_ROWS[-1]))

    yield add
    assert not missed
