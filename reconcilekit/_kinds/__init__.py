"""What one kind does differently from the others.

`table` has a `KindInfo` for each kind, with a user's `KindRule` laid over it. Its rows point to functions in
`readiness` and `normalise`, which also holds the clean-up that every object, or every pod, gets.
`stored` knows what the server drops, respells and defaults. `names` has their limits on names, and
`assess` is the public `readiness`.
"""
