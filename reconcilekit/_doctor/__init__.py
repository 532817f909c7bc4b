"""Watching a cluster for loops, whoever wrote the controllers. It only reads.

An `examination` takes the events of a `survey`. Writes, less noise, make up each object's `history`, and
`runaways` counts new children. `lookups` adds what no watch shows. The report is in `findings`.
"""
