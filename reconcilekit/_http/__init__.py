"""Authenticated HTTP to one server.

`transport` sends requests on pooled connections, and `stream` holds one long response that any thread can
end. Both connect by a `route`, which may lead through `proxies`.
"""
