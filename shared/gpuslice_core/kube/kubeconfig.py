"""Reading and merging kubeconfig files, by kubectl's rules.

Those of kubernetes-asyncio differ: it takes the last file's current context, and looks for a user's
files beside the cluster's. Its errors also quote whole entries, with their tokens.
"""

import os
from pathlib import Path
from typing import Any

import yaml

from gpuslice_core.errors import InputError
from gpuslice_core.model.text import quoted

Entry = dict[str, Any]  # The fields of one context, cluster or user, without the empty ones.

_FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Kubeconfig:
    """Of several files, the first to give a name or a current context counts."""

    def __init__(self, paths: str) -> None:
        self.current = ""
        self.contexts: dict[str, Entry] = {}
        self._clusters: dict[str, Entry] = {}
        self._users: dict[str, Entry] = {}
        named = (Path(path).expanduser().absolute() for path in paths.split(os.pathsep) if path)
        if not (files := [file for file in named if file.exists()]):
            raise InputError("there is no such file.")
        for file in files:
            self._merge(yaml.safe_load(file.read_bytes()) or {}, file.parent)

    def select(self, name: str) -> tuple[Entry, Entry]:
        """The cluster and the user of a context. The user may be empty."""
        if name not in self.contexts:
            raise InputError("its current-context is unset or unknown. Set it, or pass --context.")
        context = self.contexts[name]
        cluster = self._clusters.get(str(context.get("cluster")), {})
        if "server" not in cluster:
            raise InputError(f"the context {quoted(name)} names no cluster that has a server.")
        if cluster.get("insecure-skip-tls-verify") and has(cluster, "certificate-authority"):
            raise InputError("it has both a CA and insecure-skip-tls-verify. Remove one.")
        return cluster, self._users.get(str(context.get("user")), {})

    def _merge(self, file: dict[str, Any], folder: Path) -> None:
        self.current = self.current or str(file.get("current-context") or "")
        kinds = {"context": self.contexts, "cluster": self._clusters, "user": self._users}
        for kind, known in kinds.items():
            for each in file.get(f"{kind}s") or ():
                known.setdefault(str(each["name"]), _entry(each.get(kind) or {}, folder))


def has(entry: Entry, field: str) -> bool:
    """Whether the entry gives a certificate or a key, as a file or inline."""
    return field in entry or f"{field}-data" in entry


def extensions(cluster: Entry) -> dict[str, object]:
    return {each.get("name", ""): each.get("extension") for each in cluster.get("extensions", ())}


def _entry(fields: Entry, folder: Path) -> Entry:
    """Relative paths start at `folder`. A command without a separator is left to PATH."""
    entry = {field: value for field, value in fields.items() if value}
    for field in entry.keys() & _FILES:
        entry[field] = os.path.normpath(folder / entry[field])
    if os.sep in (command := entry.get("exec", {}).get("command") or ""):
        entry["exec"] = entry["exec"] | {"command": os.path.normpath(folder / command)}
    return entry
