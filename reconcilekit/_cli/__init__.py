"""The `reconcilekit` command.

`main` parses the `arguments`, and runs a command from `sets`, `doctor` or `demo`. `connection` chooses the
cluster, and `terminal` prints.
"""
