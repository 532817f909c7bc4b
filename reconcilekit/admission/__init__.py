"""Pure helpers for admission webhooks that must not start a loop. They work with kopf or any HTTP server.

A `Review` reads the request and builds the reply. `read_annotation` reads settings, `change_template` edits
the object, and a `Seal` tells the validating webhook what the mutating one decided.
"""

from reconcilekit.admission._annotations import read_annotation
from reconcilekit.admission._review import Review, merge_patch
from reconcilekit.admission._seal import Seal
from reconcilekit.admission._templates import change_template, template_owner

__all__ = ["Review", "Seal", "change_template", "merge_patch", "read_annotation", "template_owner"]
