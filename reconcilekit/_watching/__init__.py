"""The watch, its back-off, and the cache built on it."""
