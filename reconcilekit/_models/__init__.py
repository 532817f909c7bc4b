"""Typed specs: validating one, and making a CRD of its type. Only this package imports pydantic, and only on use.

`model` wraps the user's type. `json_schema` has pydantic describe it, `structural` rewrites that into what Kubernetes
takes, with `patterns` for regular expressions, and `definition` puts the CRD around it. `storing` says what the server
does to an object under such a schema.
"""
