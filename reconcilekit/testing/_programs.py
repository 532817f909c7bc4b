"""Finding or installing a control plane's programs, and running them so that they cannot outlive their parent."""

import asyncio
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from reconcilekit._objects.errors import ReconcileKitError

DEFAULT_VERSION = "1.34"
_REMEDY = (
    "Put etcd, kube-apiserver and kube-controller-manager in one folder and set KUBEBUILDER_ASSETS to it; "
    "`setup-envtest use -p path` prints such a folder, less the controller manager."
)


class ControlPlaneError(ReconcileKitError):
    """A control plane cannot be installed or started."""


def find_binary(name: str, version: str | None = None) -> Path:
    """Look in KUBEBUILDER_ASSETS, on PATH, then in the user's cache, installing there if need be.

    Asking for a version skips the first two, whose version is not ours to choose.
    """
    version = version or os.environ.get("RECONCILEKIT_KUBERNETES_VERSION")
    if not version:
        assets = os.environ.get("KUBEBUILDER_ASSETS")
        found = (assets and shutil.which(name, path=assets)) or shutil.which(name)
        if found:
            return Path(found)
    return _installed(version or DEFAULT_VERSION) / "bin" / name


def _installed(version: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reconcilekit"
    prefix = cache / f"kubernetes-{version}"
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    try:
        import rattler  # noqa: F401
        from filelock import FileLock
    except ImportError as error:
        raise ControlPlaneError(
            f"No control plane found. Install reconcilekit[testing] to have one downloaded. Or: {_REMEDY}"
        ) from error
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "install.lock"):
        if not complete.exists():
            print(
                f"Installing Kubernetes {version} and etcd into {prefix} (once)", file=sys.stderr, flush=True
            )
            # In a thread of its own, because the caller may be inside an event loop.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, _install(version, prefix)).result()
            complete.touch()
    return prefix


async def _install(version: str, prefix: Path) -> None:
    import rattler

    specs = [f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd"]
    try:
        packages = await rattler.solve(
            ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
        )
        megabytes = sum(package.size or 0 for package in packages) >> 20
        print(f"Fetching {len(packages)} packages, {megabytes} MiB", file=sys.stderr, flush=True)
        await rattler.install(packages, prefix, show_progress=True)
    except Exception as error:  # rattler's errors share no base class
        raise ControlPlaneError(
            f"Cannot install Kubernetes {version} for {sys.platform} on {platform.machine()} "
            f"from conda-forge: {error}\n{_REMEDY}"
        ) from error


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
