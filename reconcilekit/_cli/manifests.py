"""The command `manifests`: import an operator without credentials, and print what installs it."""

import re
import sys
import textwrap
from argparse import Namespace
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

import yaml

from reconcilekit._auth.credentials import Credentials, make_default
from reconcilekit._cli.operator import import_operator
from reconcilekit._controller.loading import load_safely
from reconcilekit._controller.preview import refuse_writes
from reconcilekit._http.other_clients import guard_other_clients
from reconcilekit._install.objects import Process, installation
from reconcilekit._install.usage import go_offline
from reconcilekit._objects.errors import InputError
from reconcilekit._objects.hiding import concealing
from reconcilekit._objects.manifests import load_manifests
from reconcilekit._objects.reading import sources
from reconcilekit._objects.text import inert
from reconcilekit._objects.yaml_scalars import resolve

_WIDTH, _SHORT = 110, 80


def run(arguments: Namespace) -> int:
    namespace = arguments.namespace or "default"
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise InputError("-n: must be a name of at most 63 lower-case letters, digits and '-'")
    if not re.fullmatch(r"\S+", arguments.image):
        raise InputError("--image: must be the operator's image, such as shop-operator:1")
    if arguments.port is not None and not 0 < arguments.port < 2**16:
        raise InputError("--port: must be from 1 to 65535")
    samples = load_manifests(*arguments.filename)
    for source in sources(samples):
        source.ref()  # raises with the file and the line
    guard_other_clients(refuse_writes)
    runtimes = load_safely()
    go_offline()
    make_default(Credentials("https://no-cluster.invalid", namespace=namespace))
    with redirect_stdout(sys.stderr), concealing(samples):
        module = import_operator(arguments.operator, runtimes)
        process = Process(namespace, arguments.image, _target(module), arguments.port)
        objects, notes = installation(list(runtimes), vars(module).values(), samples, process)
    comment = "".join(f"# {line}\n" for note in notes for line in textwrap.wrap(inert(note), _WIDTH - 2))
    documents = [comment * (each["kind"] == "ServiceAccount") + _as_yaml(each) for each in objects]
    sys.stdout.buffer.write("---\n".join(documents).encode())
    if not sys.stdout.isatty():  # on a terminal, the comment has just said it
        print(*map(inert, notes), sep="\n", file=sys.stderr)
    return 0


def _target(module: ModuleType) -> tuple[str, ...]:
    """Without its folder, which is this machine's and not the image's."""
    if module.__package__ or not module.__file__:
        return "-m", module.__name__.removesuffix(".__main__")
    return (Path(module.__file__).name,)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """kubectl takes more words for booleans and numbers than PyYAML does, such as `y` and `1e3`."""
        needs_quotes = resolve(data) is not data or not data.isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", data, '"' if needs_quotes else None)

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        is_flat = not any(isinstance(item, dict | list) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_flat)

    def represent_dict(self, data: Any) -> yaml.MappingNode:
        """A short map of simple values takes one line."""
        is_flat = not any(isinstance(value, dict | list) for value in data.values())
        return self.represent_mapping("tag:yaml.org,2002:map", data, is_flat and len(str(data)) <= _SHORT)


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(dict, _Dumper.represent_dict)
_Dumper.add_representer(str, _Dumper.represent_str)


def _as_yaml(obj: dict[str, Any]) -> str:
    return yaml.dump(obj, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_WIDTH)
