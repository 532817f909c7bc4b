"""Choosing the cluster, as kubectl does."""

from argparse import Namespace

from reconcilekit._auth.credentials import Credentials


def credentials_from(arguments: Namespace) -> Credentials:
    if arguments.kubeconfig:
        return Credentials.from_kubeconfig(arguments.kubeconfig, arguments.context)
    return Credentials.default(arguments.context)
