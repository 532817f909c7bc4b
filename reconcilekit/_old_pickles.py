"""Answers an import of the modules that the first release named in its pickles."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_OLD_MODULES = {
    "_clients": "credentials identity lease_pool",
    "_planning": "action changes kinds plan pods pods.template pods.views readiness result value_diff",
    "_reconciling": "operating operating.conditions runs runs.outcome",
    "_watching": "machine subscription",
}
_PRIVATE = dict.fromkeys(("Cluster", "Identity", "Impersonation", "Login", "Plugin"), "._auth.config")
_PRIVATE |= dict.fromkeys(("TemplateList", "view"), "._pods.template")


def _moved(name: str) -> object:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(import_module(_PRIVATE.get(name, "."), __package__), name)


class _OldModules:
    """A finder and loader. It comes last, so it is asked only for modules that do not exist."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        root, _, rest = name.partition(".")
        package, _, module = rest.partition(".")
        if root == __package__ and package in _OLD_MODULES and module in ("", *_OLD_MODULES[package].split()):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _moved


sys.meta_path.append(_OldModules())
