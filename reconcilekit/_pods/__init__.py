"""Pod templates: immutable pods from which others are derived.

`template` is the public class. `source` finds the pod in what a caller gives, and `views` shows its parts
read-only. Each `with_...` method changes a private copy through `mutations`, `overlay` or `checksum`.
`output` turns the result into a Pod, a Job or a model.
"""
