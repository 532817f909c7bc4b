"""Sharing clients, and closing the idle ones.

`pool` is the generic pool, and `entries` its bookkeeping. `client_pool` keeps one transport for each identity
in it. The `official` modules put the official Kubernetes client on that transport.
"""
