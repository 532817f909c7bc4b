"""A stand-in for the SQL server of one Database, so that the example runs without one. Put your own client here.

What a server would hold is in a JSON file, in the folder that SQL_FOLDER names or else in the temporary one.
"""

import json
import os
import tempfile
from pathlib import Path


class Sql:
    def __init__(self, owner):
        folder = Path(os.getenv("SQL_FOLDER") or tempfile.gettempdir())
        self._file = folder / f"database-{owner['metadata']['uid']}.json"

    def is_healthy(self):
        """A real client says no while a replica lags, and also when the server does not answer."""
        return not self._file.with_suffix(".lagging").exists()

    def users(self):
        return set(self._arguments_of("CREATE USER"))

    def is_empty(self):
        return not self._arguments_of("RESTORE")

    def is_drained(self, pod):
        return _session(pod) in self._arguments_of("DRAIN")

    def create_user(self, name):
        self._execute("CREATE USER", name)

    def restore(self, snapshot):
        self._execute("RESTORE", snapshot)

    def drain(self, pod):
        """Move the pod's clients to the other replicas."""
        self._execute("DRAIN", _session(pod))

    def statements(self):
        return json.loads(self._file.read_text()) if self._file.exists() else []

    def _arguments_of(self, wanted):
        return [argument for command, argument in self.statements() if command == wanted]

    def _execute(self, command, argument):
        draft = self._file.with_suffix(".new")
        draft.write_text(json.dumps([*self.statements(), [command, argument]]))
        draft.replace(self._file)


def _session(pod):
    return f"{pod['metadata']['name']} {pod['metadata']['uid']}"
