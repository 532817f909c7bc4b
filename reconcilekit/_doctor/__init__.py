"""Watching a cluster for loops, whoever wrote the controllers. It only reads.

An `examination` passes the events of a `survey` to `observations`. There, `writes` (less `noise`) make up
each object's `history`, and new children make up `families`, which `runaways` judges. `lookups` and
`unseen_writes` add what no watch shows. The report is in `findings`.
"""
