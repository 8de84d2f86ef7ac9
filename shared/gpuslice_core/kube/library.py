"""The parts of kubernetes-asyncio that we use, without the rest.

Its packages import every generated API and model, which takes 30 MB and half a second in each
process, on every GPU node. Here they are registered without being run. Should anything ask for a
name that is missing, the package runs after all.
"""

import sys
from importlib import import_module, util
from typing import TYPE_CHECKING

_LIBRARY = "kubernetes_asyncio"


def _defer(name: str) -> None:
    spec = util.find_spec(name)
    assert spec
    package = sys.modules[name] = util.module_from_spec(spec)

    def run_and_get(attribute: str) -> object:
        assert spec.loader
        del package.__getattr__
        spec.loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = run_and_get
    if parent := name.rpartition(".")[0]:
        setattr(sys.modules[parent], name.rpartition(".")[2], package)


if not TYPE_CHECKING and _LIBRARY not in sys.modules:
    for part in ("", ".client", ".client.models"):
        _defer(_LIBRARY + part)
    import_module(f"{_LIBRARY}.client.rest")
    _used = import_module(f"{_LIBRARY}.client.api_client")
    vars(sys.modules[f"{_LIBRARY}.client"]).update(
        ApiClient=_used.ApiClient, Configuration=_used.Configuration
    )

from kubernetes_asyncio.client import Configuration  # noqa: E402
from kubernetes_asyncio.config import ConfigException, load_incluster_config  # noqa: E402
from kubernetes_asyncio.config.kube_config import KubeConfigLoader  # noqa: E402

__all__ = ["ConfigException", "Configuration", "KubeConfigLoader", "load_incluster_config"]
