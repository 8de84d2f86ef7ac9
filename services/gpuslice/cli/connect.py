"""Reaching the API server as kubectl would, from a command's flags."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuslice_core.kube.api import Api


def kubeconfig(flags: Mapping[str, Any]) -> str | None:
    """None leaves it to the service account."""
    usual = Path.home() / ".kube" / "config"
    given: str | None = flags.get("kubeconfig") or os.environ.get("KUBECONFIG")
    return given or (str(usual) if usual.exists() else None)


def api(flags: Mapping[str, Any]) -> "Api":
    from gpuslice_core.kube.api import Api

    return Api(kubeconfig(flags), flags.get("context"))
