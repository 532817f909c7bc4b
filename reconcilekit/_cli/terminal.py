"""Colour, progress and complaints. Results go to stdout, and all else to stderr."""

import io
import logging
import os
import shutil
import sys
import threading
import time
from typing import Self, TextIO

from reconcilekit._objects.text import clip, inert

_CODES = {"red": "31", "green": "32", "yellow": "33", "magenta": "35", "cyan": "36", "bold": "1", "dim": "2"}
_SIGN_COLOURS = {"+": "green", "-": "red", "~": "yellow", "!": "magenta", "=": "cyan"}
_HUNK_SIGN = 7  # a line with no sign up to this column is a hunk's context
_FIRST_LINE_DELAY = 1.0
_LOG_INTERVAL = 10.0


def prepare_streams(*, prints_json: bool) -> None:
    if prints_json and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale: Python's escapes are not JSON
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # The command reports failed actions itself.
    logging.getLogger("reconcilekit").addFilter(lambda record: "action.failed" not in str(record.msg)[:40])


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def paint(text: str, colour: str, stream: TextIO | None = None) -> str:
    """Colour on a terminal, unless NO_COLOR is set."""
    if os.environ.get("NO_COLOR") or not _is_terminal(stream or sys.stdout):
        return text
    return f"\x1b[{_CODES[colour]}m{text}\x1b[0m"


def paint_plan(text: str) -> str:
    if paint("", "bold") == "":
        return text
    return "\n".join(
        paint(line, _SIGN_COLOURS.get(line.lstrip()[:1], "bold")) if line[:_HUNK_SIGN].strip() else line
        for line in text.split("\n")
    )


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def complain(message: str) -> None:
    note(paint("error: ", "red", sys.stderr) + "\n".join(map(inert, message.split("\n"))))


class Progress:
    """What long work is doing: one line that is rewritten on a terminal, else a line every 10 s."""

    def __init__(self, text: str = "") -> None:
        self._text, self._announced = text, ""
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._show, name="reconcilekit-progress", daemon=True)

    def update(self, text: str) -> None:
        self._text = text

    def announce(self, text: str) -> None:
        """As `update`, for news that a log should get at once."""
        if text != self._announced and not _is_terminal(sys.stderr):
            note(inert(text))
        self._text = self._announced = text

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _show(self) -> None:
        began, is_terminal = time.monotonic(), _is_terminal(sys.stderr)
        if self._done.wait(_FIRST_LINE_DELAY if is_terminal else _LOG_INTERVAL / 2):
            return
        while not self._done.is_set():
            line = f"[{time.monotonic() - began:.0f} s] {inert(self._text)}"
            if is_terminal:
                line = "\r\x1b[K" + clip(line, max(shutil.get_terminal_size().columns - 1, 20))
            print(line, end="" if is_terminal else "\n", file=sys.stderr, flush=True)
            self._done.wait(0.1 if is_terminal else _LOG_INTERVAL)
        if is_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
