"""The `reconcilekit` command."""
