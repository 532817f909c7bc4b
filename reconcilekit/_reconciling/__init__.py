"""Carrying plans out: apply, prune, status, the breaker and pod runs."""
