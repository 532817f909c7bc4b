"""Authenticated HTTP to one server.

`transport` sends requests and holds streams, and connects by a `route`. Every write passes the `guards`.
"""
