"""Importing the operator that a command is about."""

import importlib
import sys
import traceback
from pathlib import Path
from types import ModuleType

from reconcilekit._controller.controller import Runtime
from reconcilekit._controller.functions import described
from reconcilekit._controller.loading import import_file
from reconcilekit._objects.errors import InputError


def import_operator(operator: str, runtimes: list[Runtime]) -> ModuleType:
    """`operator` is a file or a module. `runtimes` is the list from `load_safely`, which the import fills."""
    is_file = operator.endswith(".py") or Path(operator).is_file()
    if is_file and not Path(operator).is_file():
        raise InputError(f"{operator}: no such file")
    sys.argv[:] = [operator]  # it may parse its own arguments
    try:
        if not is_file:
            sys.path.insert(0, str(Path.cwd()))
        module = import_file(Path(operator)) if is_file else importlib.import_module(operator)
    except SystemExit as ending:  # as after `sys.exit(rk.run(...))`
        if ending.code:
            raise InputError(f"{operator} exited with {ending.code} when it was imported") from None
        module = _cut_short(ending)
    except Exception as error:
        raise InputError(f"{operator} cannot be imported: {described(error)}") from None
    if not runtimes:
        raise InputError(
            f"{operator} makes no Controller and has no function under reconcilekit.kopf.children. "
            'Make the Controller at the top level, and keep only rk.run under `if __name__ == "__main__"`'
        )
    return module


def _cut_short(ending: SystemExit) -> ModuleType:
    """The outermost module that was being imported, as far as it ran."""
    module = ModuleType("")
    frames = (frame for frame, _ in traceback.walk_tb(ending.__traceback__))
    vars(module).update(next((each.f_globals for each in frames if each.f_code.co_name == "<module>"), {}))
    return module
