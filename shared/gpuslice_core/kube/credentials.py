"""Finding the API server and our credentials for it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from gpuslice_core.errors import InputError, Outage
from gpuslice_core.kube import exec_plugin, impersonation, library, proxy
from gpuslice_core.kube.kubeconfig import Entry, Kubeconfig
from gpuslice_core.model.text import quoted, some_of

# Other errors, the YAML parser's for one, can quote the file and so a token.
_QUOTABLE = (InputError, OSError, library.ConfigException, msgspec.ValidationError)


class Configuration(library.Configuration):
    impersonation: Sequence[tuple[str, str]] = ()  # Headers for every request.


class Contexts(NamedTuple):
    current: str
    namespaces: dict[str, str]  # By context.


async def load(kubeconfig: str | None, context: str | None = None) -> Configuration:
    """From `kubeconfig`, else from KUBECONFIG, else from the pod's service account."""
    path = _path(kubeconfig)
    with _reading(path):
        config = Kubeconfig(path) if path else None
    known = config.contexts if config else {}
    if context and context not in known:
        has = some_of([*map(quoted, sorted(known))], 10) or "none"
        raise InputError(f"There is no context {quoted(context)}. The kubeconfig has {has}.")
    with _reading(path):
        if config:
            return await _from_entries(*config.select(context or config.current))
        return _from_service_account()


def contexts(kubeconfig: str | None) -> Contexts:
    if not (path := _path(kubeconfig)):
        return Contexts("", {})
    with _reading(path):
        config = Kubeconfig(path)
    namespaces = {name: each.get("namespace", "default") for name, each in config.contexts.items()}
    return Contexts(config.current, namespaces)


async def _from_entries(cluster: Entry, user: Entry) -> Configuration:
    configuration = Configuration()
    configuration.proxy = proxy.choose(cluster["server"], cluster.get("proxy-url"))
    configuration.impersonation = impersonation.headers(user)
    # The library reads tokens, certificates and auth providers, but only from a whole kubeconfig.
    whole = {
        "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
        "clusters": [{"name": "own", "cluster": cluster}],
        "users": [{"name": "own", "user": await exec_plugin.resolve(user, cluster)}],
    }
    await library.KubeConfigLoader(whole, "own").load_and_set(configuration)
    return configuration


def _from_service_account() -> Configuration:
    configuration = Configuration()
    library.load_incluster_config(client_configuration=configuration)
    configuration.proxy = proxy.choose(str(configuration.host))
    return configuration


def _path(kubeconfig: str | None) -> str | None:
    return kubeconfig or os.environ.get("KUBECONFIG")


@contextmanager
def _reading(path: str | None) -> Iterator[None]:
    try:
        yield
    except Outage:
        raise
    except Exception as error:  # noqa: BLE001  A malformed file raises whatever it trips over.
        cause = error if isinstance(error, _QUOTABLE) else "it is malformed"
        if not path:
            raise Outage(
                f"There is no service account ({cause}). Pass --kubeconfig or set KUBECONFIG."
            ) from None
        raise Outage(f"Cannot use the kubeconfig {path}: {cause}") from None
