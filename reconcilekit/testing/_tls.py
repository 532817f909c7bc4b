"""TLS contexts for the test kit's own servers and clients."""

import ssl
import tempfile

from reconcilekit.testing._control_plane import ControlPlane


def context_for(
    plane: ControlPlane, name: str, groups: tuple[str, ...] = (), *, serving: bool
) -> ssl.SSLContext:
    """It presents a new certificate from the cluster's authority, and trusts that authority alone."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if serving else ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=plane.ca_certificate.decode())
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"".join(plane.issue_certificate(name, groups)))
        file.flush()
        context.load_cert_chain(file.name)
    return context
