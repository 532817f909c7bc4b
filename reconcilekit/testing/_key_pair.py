"""A key pair. It is not in `_pki`, because that imports `cryptography`, which comes only with the extra."""

from typing import NamedTuple

from reconcilekit._objects.pickling import pickled_by_public_name


@pickled_by_public_name
class KeyPair(NamedTuple):
    """A certificate and its private key, as PEM."""

    certificate: bytes
    key: bytes
