"""Credentials, the pool, requests and discovery: the only HTTP."""
