"""Apart from the authority, which needs `cryptography`: pytest imports this package even without the extra."""

from typing import NamedTuple

from reconcilekit._objects.pickling import pickled_by_public_name


@pickled_by_public_name
class KeyPair(NamedTuple):
    """A certificate and its private key, as PEM."""

    certificate: bytes
    key: bytes
