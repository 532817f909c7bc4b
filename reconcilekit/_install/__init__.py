"""The objects that install an operator, worked out with no cluster.

`usage` renders the samples to see what the operator reads and makes. `permissions` turns that into rules, with
`delegation` for the roles that it hands on. `definitions` finds the CRDs, and `objects` puts it all together.
"""
