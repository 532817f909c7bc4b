"""Sharing clients, and closing the idle ones.

`client_pool` keeps one transport for each identity in the generic `pool`, whose rules are in `base`. The
`official` modules put the official Kubernetes client on that transport.
"""
