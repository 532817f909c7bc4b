"""The Kubernetes API, on plain dicts.

`discovery` finds a kind's resource, `client` sends the verbs with retries, `wire` builds URLs, encodes and
decodes, and `errors` tells the server's errors apart.
"""
