"""Sharing clients, and closing the idle ones.

`client_pool` keeps one transport for each identity in the generic `pool`. The `official` modules put the
official Kubernetes client on that transport.
"""
