"""The entry point. It imports a command only to run it, so that `--help` is quick."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from reconcilekit._cli.arguments import parser

ERROR = 2
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    from reconcilekit._cli.terminal import complain, prepare_streams
    from reconcilekit._objects.errors import ReconcileKitError

    prepare_streams()
    try:
        status: int = import_module(f"reconcilekit._cli.{arguments.module}").run(arguments)
        sys.stdout.flush()
    except ReconcileKitError as error:
        complain(str(error))
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception:  # Python's own status for a crash is 1, which here means "there are changes"
        import traceback

        traceback.print_exc()
    else:
        return status
    return ERROR
