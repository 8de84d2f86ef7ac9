"""Finding the API server and our credentials for it."""

import os
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from gpuslice_core.errors import InputError, Outage
from gpuslice_core.kube import exec_plugin, impersonation, proxy
from gpuslice_core.kube.kubeconfig import Entry, Kubeconfig, extensions
from gpuslice_core.kube.tls import Tls
from gpuslice_core.model.text import quoted, some_of
from gpuslice_core.runtime.timing import Every

SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_TOKEN_FILE_SECONDS = 60  # The kubelet replaces a token some minutes before it expires.
# Other errors, the YAML parser's for one, can quote the file and so a token.
_QUOTABLE = (InputError, OSError, msgspec.ValidationError)


@dataclass(repr=False)
class Configuration:
    server: str
    server_name: str | None
    tls: Tls
    proxy: str | None
    extensions: Mapping[str, object]  # Of the cluster's entry, by name.
    impersonation: Sequence[tuple[str, str]]
    authorization: str
    token_file: str | None  # Where that came from, if it can change.
    _reread_due: Every = field(default_factory=lambda: Every(_TOKEN_FILE_SECONDS))

    def headers(self) -> list[tuple[str, str]]:
        """For every request."""
        if self.token_file and self._reread_due():
            with suppress(OSError):  # The token in hand may still work.
                self.authorization = f"Bearer {Path(self.token_file).read_text()}".strip()
        own = [("Authorization", self.authorization)] if self.authorization else []
        return [*own, *self.impersonation]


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
        cluster, user = config.select(context or config.current) if config else _service_account()
        user = await exec_plugin.resolve(user, cluster)
        return Configuration(
            server=cluster["server"].rstrip("/"),
            server_name=cluster.get("tls-server-name"),
            tls=Tls.of(cluster, user),
            proxy=proxy.choose(cluster["server"], cluster.get("proxy-url")),
            extensions=extensions(cluster),
            impersonation=impersonation.headers(user),
            authorization=(await _authorization(user)).strip(),
            token_file=None if user.keys() & {"auth-provider", "token"} else user.get("tokenFile"),
        )


def contexts(kubeconfig: str | None) -> Contexts:
    if not (path := _path(kubeconfig)):
        return Contexts("", {})
    with _reading(path):
        config = Kubeconfig(path)
    namespaces = {name: each.get("namespace", "default") for name, each in config.contexts.items()}
    return Contexts(config.current, namespaces)


def _service_account() -> tuple[Entry, Entry]:
    """As a kubeconfig's cluster and user."""
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not (host and port):
        raise InputError("this is not a pod")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = {"server": server, "certificate-authority": f"{SERVICE_ACCOUNT}/ca.crt"}
    return cluster, {"tokenFile": f"{SERVICE_ACCOUNT}/token"}


async def _authorization(user: Entry) -> str:
    if "auth-provider" in user and (header := await _from_auth_provider(user)):
        return header
    if token := user.get("token") or ("tokenFile" in user and Path(user["tokenFile"]).read_text()):
        return f"Bearer {token}"
    if user.keys() >= {"username", "password"}:
        both = b64encode(f"{user['username']}:{user['password']}".encode()).decode()
        return f"Basic {both}"
    return ""


async def _from_auth_provider(user: Entry) -> str:
    """The library renews OIDC tokens. It takes 30 MB and half a second, so only this imports it."""
    from kubernetes_asyncio.client import Configuration as Settings
    from kubernetes_asyncio.config import ConfigException
    from kubernetes_asyncio.config.kube_config import KubeConfigLoader

    whole = {
        "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
        "clusters": [{"name": "own", "cluster": {"server": ""}}],
        "users": [{"name": "own", "user": {"auth-provider": user["auth-provider"]}}],
    }
    try:
        await KubeConfigLoader(whole, "own").load_and_set(settings := Settings())
    except ConfigException:  # Its message may quote the entry.
        raise InputError("its auth-provider gives no token. Log in again.") from None
    return str(settings.api_key.get("BearerToken", ""))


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
