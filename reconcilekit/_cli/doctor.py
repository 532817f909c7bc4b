"""`reconcilekit doctor`."""

import logging
import math
import textwrap
import time
from argparse import Namespace
from collections.abc import Iterator

from reconcilekit._cli.connection import credentials_from
from reconcilekit._cli.terminal import Progress, paint
from reconcilekit._diff.changes import dumps
from reconcilekit._doctor.examination import Examination
from reconcilekit._doctor.findings import Finding, Report, listed
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.text import inert

_WIDTH = 100


def run(arguments: Namespace) -> int:
    if not 0 < arguments.duration < math.inf:
        raise InputError("--for: must be a positive duration, such as 30s")
    credentials = credentials_from(arguments)
    namespace = "" if arguments.all_namespaces else arguments.namespace or credentials.namespace
    library_log = logging.getLogger("reconcilekit")
    library_log.addFilter(_is_news)
    try:
        with Progress("finding the kinds") as progress, Examination(credentials, namespace) as examination:
            is_whole = _wait(examination, progress, arguments.duration)
            report = examination.report(catch_up=is_whole, say=progress.update)
    finally:
        library_log.removeFilter(_is_news)
    print(dumps(report.document()) if arguments.output == "json" else "\n".join(_lines(report)))
    if not is_whole and not report.findings:
        raise KeyboardInterrupt  # too short a look to call it healthy
    return 1 if report.findings else 0


def _is_news(record: logging.LogRecord) -> bool:
    """Drop the log lines about failed watches, because the report's notes list those."""
    return "watch.failed" not in str(record.msg)[:30]


def _wait(examination: Examination, progress: Progress, seconds: float) -> bool:
    """False if Ctrl-C cut it short. What was seen until then is still reported."""
    end = time.monotonic() + seconds
    try:
        while (left := end - time.monotonic()) > 0:
            progress.update(f"watching {examination.progress}, {math.ceil(left)} s left")
            time.sleep(min(left, 0.2))
    except KeyboardInterrupt:
        return False
    return True


def _lines(report: Report) -> Iterator[str]:
    for position, finding in enumerate(report.findings, 1):
        yield from _finding_lines(position, finding)
        yield ""
    for note in report.notes:
        yield paint("note: ", "yellow") + inert(note)
    count = len(report.findings)
    verdict = paint(f"{count} finding{'s' * (count > 1)}", "red") if count else paint("No findings", "green")
    where = f"namespace {inert(report.namespace)}" if report.namespace else "all namespaces"
    yield f"{verdict} in {where}: {report.events} changes to {report.kinds} kinds in {report.seconds:.0f} s."


def _finding_lines(position: int, finding: Finding) -> Iterator[str]:
    yield paint(f"{position}. {finding.problem}: {finding.ref}", "bold")
    yield f"   {inert(finding.summary)}"
    rows = {
        "fields": [inert(field.line or field.path) for field in finding.fields],
        "managers": [listed(finding.managers) or "unknown"],
        "webhooks": [listed(finding.webhooks)] if finding.webhooks else [],
        "rate": [f"{finding.tally.per_second * 60:.0f} a minute"],
        "remedy": textwrap.wrap(inert(finding.remedy), _WIDTH - 13),
    }
    for label, lines in rows.items():
        for number, line in enumerate(lines):
            yield f"   {'' if number else label + ':':<10}{line}"
