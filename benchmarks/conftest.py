"""The options and fixtures of the benchmarks, and the report at the end of a run."""

import statistics
import time
from collections import defaultdict

import pytest

import reconcilekit as rk
from benchmarks.report import Row, publish, table, targets
from tests.generated import applications

collect_ignore = ["limits"]  # they run only when they are named, and publish nothing

_BENCHMARKS = []
_ROWS = defaultdict(list)  # by benchmark


def pytest_addoption(parser):
    parser.addoption(
        "--publish", action="store_true", help="write the figures into the manual and the README"
    )
    parser.addoption("--fail-on-miss", action="store_true", help="exit with 1 if a target is missed")
    parser.addoption(
        "--smoke", action="store_true", help="try the benchmarks at a tiny size, and publish nothing"
    )


def pytest_itemcollected(item):
    _BENCHMARKS.append(item.nodeid)


def pytest_runtest_logreport(report):
    if report.failed:  # the figures of a wrong answer mean nothing
        _ROWS.pop(report.nodeid, None)


def _all_rows():
    return [row for rows in _ROWS.values() for row in rows]


def pytest_sessionfinish(session):
    has_missed = any(row.is_missed for row in _all_rows())
    if has_missed and session.config.getoption("--fail-on-miss") and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    if not (rows := _all_rows()):
        return
    terminalreporter.section("figures")
    terminalreporter.write(table(rows))
    terminalreporter.section("targets")
    terminalreporter.write(targets(rows))
    if missed := sum(row.is_missed for row in rows):
        terminalreporter.write_line(f"Targets missed: {missed}", red=True)
    if config.getoption("--publish") and not config.getoption("--smoke"):
        publish(config.rootpath, _BENCHMARKS, dict(_ROWS))


@pytest.fixture(scope="session")
def size(pytestconfig):
    """A count of owners, objects or rounds, which --smoke cuts."""
    return lambda count: max(count // 100, 1) if pytestconfig.getoption("--smoke") else count


@pytest.fixture(scope="module", params=["small", "real"])
def manifests(request, size):
    """A word for a set of objects, and the objects."""
    if request.param == "small":
        return "small", applications(size(22))
    if not (folder := request.config.getoption("--corpus")):
        pytest.skip("it needs real manifests: make bench CORPUS=folder")
    return "real", [dict(obj) for obj in rk.load_manifests(folder, recursive=True)]


@pytest.fixture
def race(size):
    """The median seconds of each way. They take turns, so that a busy machine slows them alike."""

    def run(ways, rounds, repeats=None, before=lambda name: None, clock=time.perf_counter):
        times = {name: [] for name in ways}
        for number in range(size(rounds)):
            for name in reversed(ways) if number % 2 else ways:
                before(name)
                way, count = ways[name], (repeats or {}).get(name, 1)
                began = clock()
                for _ in range(count):
                    way()
                times[name].append((clock() - began) / count)
        return {name: statistics.median(seconds) for name, seconds in times.items()}

    return run


@pytest.fixture
def compare(request):
    """Adds a `Row` to the report, under the module's HEADING. Call it once for each peer.

    A wrong answer fails a benchmark, but a missed target is only reported.
    """

    def add(work, beside, ours, theirs, **details):
        heading = getattr(request.module, "HEADING", "Operators")
        _ROWS[request.node.nodeid].append(Row(heading, work, beside, ours, theirs, **details))

    return add
