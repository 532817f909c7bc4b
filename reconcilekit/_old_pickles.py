"""Stands in `sys.modules` for the modules that the first release named in its pickles."""

import sys
from importlib import import_module

_OLD_MODULES = {
    "_clients": "credentials identity lease_pool",
    "_planning": "action changes kinds plan pods pods.template pods.views readiness result value_diff",
    "_reconciling": "operating operating.conditions runs runs.outcome",
    "_watching": "machine subscription",
}
_PRIVATE = dict.fromkeys(("Cluster", "Identity", "Impersonation", "Login", "Plugin"), "._auth.config")
_PRIVATE |= dict.fromkeys(("TemplateList", "view"), "._pods.template")


def __getattr__(name: str) -> object:
    if name.startswith("_"):  # such as __path__, which would make this a package
        raise AttributeError(name)
    return getattr(import_module(_PRIVATE.get(name, "."), __package__), name)


for _package, _modules in _OLD_MODULES.items():
    for _name in (_package, *(f"{_package}.{module}" for module in _modules.split())):
        sys.modules[f"{__package__}.{_name}"] = sys.modules[__name__]
