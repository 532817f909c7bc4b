"""Watching a cluster for loops, whoever wrote the controllers. It only reads."""
