"""Serving a model as a kind of its own."""

import contextlib
from dataclasses import dataclass

import reconcilekit as rk
from tests.support import PATCH_TYPES, Other, eventually, manifest, unique


@dataclass
class Kind:
    other: Other
    type: tuple[str, str]

    def owner(self, name="blog", **spec):
        return manifest(*self.type, name, spec=spec)

    def try_create(self, spec):
        """The status and the reply of a dry run. An apply, because the server delays a new kind's POST by 2 s."""
        owner, query = manifest(*self.type, "trial", spec=spec), {"dryRun": "All", "fieldManager": "trial"}
        return self.other.send("PATCH", self.other.path(owner), owner, PATCH_TYPES["apply"], **query)


@contextlib.contextmanager
def serving(other, spec, **options):
    kind = Kind(other, (f"{unique('models')}.example.com/v1", "Site"))
    definition = rk.crd(*kind.type, spec, **options)
    status, reply = other.send(
        "POST", other.path(definition, named=False), definition, fieldValidation="Strict"
    )
    assert status == 201, reply["message"]
    try:
        eventually(lambda: other.send("GET", other.path(kind.owner(), named=False))[0] == 200)
        yield kind
    finally:
        other.delete(definition)
