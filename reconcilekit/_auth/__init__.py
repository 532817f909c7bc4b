"""Who we are to a server.

`credentials` is the public description, which `kubeconfig` can fill in and `config` holds as a pool's key.
`authenticator` turns it into a valid token and TLS context, with the help of `tls`.
"""
