"""Stands for the modules that the first release named in its pickles. Only `pickle` imports it."""

import sys

import reconcilekit
from reconcilekit._pods.template import TemplateList, view

__all__ = ["TemplateList", "view"]
__getattr__ = vars(reconcilekit)["__getattr__"]

for _module in ("action", "changes", "plan", "pods", "pods.template", "pods.views", "result", "value_diff"):
    sys.modules[f"{__name__}.{_module}"] = sys.modules[__name__]
