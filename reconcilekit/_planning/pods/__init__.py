"""Immutable pod templates, and what can be derived from them."""
