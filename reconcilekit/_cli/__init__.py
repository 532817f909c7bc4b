"""The `reconcilekit` command.

`main` parses the arguments and runs `sets`, `doctor` or `demo`. `connection` picks the cluster; `terminal` prints.
"""
