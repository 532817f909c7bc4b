"""The `reconcilekit` command.

`main` parses the arguments and runs `sets`, `preview`, `manifests`, `doctor` or `demo`. `connection` picks the cluster,
`operator` imports an operator's code, and `terminal` prints.
"""
