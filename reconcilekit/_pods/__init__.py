"""Pod templates: immutable pods from which others are derived.

`template` is the public class. Each `with_...` method changes a private copy through `mutations`.
`convert` finds the pod in what a caller gives, and turns the result into a Pod, a Job or a model.
"""
