"""Child processes that cannot outlive the process that started them."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

# Leads a process group of its own, so it survives whatever kills the test run. When its parent goes,
# it steps out of the group, ends the group and removes the folder.
_REAPER = """
import os, select, shutil, signal, sys, time
folder, parent, group = sys.argv[1], int(sys.argv[2]), os.getpid()
while os.getppid() == parent and not select.select([0], [], [], 0.5)[0]:
    pass
if os.fork():
    os.wait()
else:
    os.setsid()
    os.killpg(group, signal.SIGKILL)
    time.sleep(0.5)
    shutil.rmtree(folder, ignore_errors=True)
"""


class ProcessGroup:
    """Named processes and the temporary folder that they work in."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="reconcilekit-"))
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _REAPER, str(self.folder), str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    @property
    def pids(self) -> tuple[int, ...]:
        return tuple(process.pid for process in self._running.values())

    def start(self, name: str, command: Sequence[str], environment: dict[str, str]) -> None:
        with (self.folder / f"{name}.log").open("ab") as log:
            self._running[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=environment,
                process_group=self._reaper.pid,
            )

    def exited(self) -> list[str]:
        return [name for name, process in self._running.items() if process.poll() is not None]

    def log_tail(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(errors="replace")[-2000:]

    def kill(self, name: str) -> None:
        process = self._running.pop(name)
        process.kill()
        process.wait()

    def close(self) -> None:
        for name in reversed(list(self._running)):
            self.kill(name)
        self._reaper.kill()
        self._reaper.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)
