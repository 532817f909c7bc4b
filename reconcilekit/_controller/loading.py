"""Importing an operator's code without starting it."""

import asyncio
import importlib
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from reconcilekit._controller.controller import Runtime, disarm
from reconcilekit._controller.preview import refuse_writes
from reconcilekit._http.guards import add_guard


class KopfRuntime(Runtime):
    """Stands for a function under the kopf decorator, while an operator is loaded and not run."""


def load_safely() -> list[Runtime]:
    """For the rest of the process, refuse every write, and make every way of running an operator return at once.

    The list grows by what is imported from now on.
    """
    add_guard(refuse_writes)
    if kopf := _lazy_import("kopf"):  # a module may call kopf.run() with no guard
        kopf.run = lambda *_, **__: None
        kopf.operator = lambda *_, **__: asyncio.sleep(0)
    return disarm()


def _lazy_import(name: str) -> Any:
    """None if it is not installed. Its slow import waits for its first use, and keeps what was set on it before."""
    if name not in sys.modules and (spec := importlib.util.find_spec(name)) and spec.loader:
        spec.loader = importlib.util.LazyLoader(spec.loader)
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return sys.modules.get(name)


def import_file(path: Path) -> ModuleType:
    """With its folder on the path, as when it is run. A file in a package is imported as a part of that."""
    path, folder = path.absolute(), path.absolute().parent
    names = [] if path.stem == "__init__" else [path.stem]
    sys.path.insert(0, str(folder))
    while (folder / "__init__.py").is_file():
        names.insert(0, folder.name)
        folder = folder.parent
    if folder != path.parent:
        sys.path.insert(0, str(folder))
        return importlib.import_module(".".join(names))
    # Under a name of its own: operator.py is a likely file, and a module of the standard library.
    name = "reconcilekit_operator"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module
