"""Running a kubeconfig's `exec` plugin, which prints credentials."""

import asyncio
import os
from base64 import b64encode
from pathlib import Path
from typing import Literal

import msgspec

from gpuslice_core.errors import InputError
from gpuslice_core.kube.kubeconfig import Entry, extensions, has
from gpuslice_core.model.record import Record

_EXTENSION = "client.authentication.k8s.io/exec"
_CLUSTER_FIELDS = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
    "disable-compression",
)


class _Variable(Record, frozen=True):
    name: str
    value: str = ""


class _Plugin(Record, frozen=True):
    api_version: str
    command: str
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"


class _Status(Record, frozen=True):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""


class _Credential(Record, frozen=True):
    api_version: str
    status: _Status


async def resolve(user: Entry, cluster: Entry) -> Entry:
    """The user, with credentials in place of its plugin. As in kubectl, its own come first."""
    rest = {field: value for field, value in user.items() if field != "exec"}
    own = user.keys() & {"token", "tokenFile", "username"} or has(user, "client-certificate")
    if own or "exec" not in user:
        return rest
    plugin = msgspec.convert({key: value for key, value in user["exec"].items() if value}, _Plugin)
    return rest | _credentials(plugin, await _run(plugin, cluster))


async def _run(plugin: _Plugin, cluster: Entry) -> bytes:
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise _failure(plugin, "needs a terminal, because its interactiveMode is Always.")
    spec: Entry = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    info = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    env = os.environ | {variable.name: variable.value for variable in plugin.env}
    try:
        # The plugin shares our stderr, where it may ask the user to log in.
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=env | {"KUBERNETES_EXEC_INFO": msgspec.json.encode(info).decode()},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        raise _failure(plugin, f"cannot be run: {error.strerror}. {plugin.install_hint}") from None
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:  # We were cancelled.
            process.kill()
    if process.returncode:
        raise _failure(plugin, f"exited with {process.returncode}.")
    return output


def _cluster_info(cluster: Entry) -> Entry:
    info = {field: cluster[field] for field in _CLUSTER_FIELDS if field in cluster}
    if file := cluster.get("certificate-authority"):
        info.setdefault("certificate-authority-data", _base64(Path(file).read_text()))
    return info | {"config": extensions(cluster).get(_EXTENSION)}


def _credentials(plugin: _Plugin, output: bytes) -> Entry:
    try:
        reply = msgspec.json.decode(output, type=_Credential)
    except msgspec.DecodeError:
        raise _failure(plugin, "printed no ExecCredential with a status.") from None
    if reply.api_version != plugin.api_version:
        raise _failure(plugin, f"answered with another apiVersion than {plugin.api_version}.")
    status = reply.status
    token, certificate, key = status.token, status.client_certificate_data, status.client_key_data
    if bool(certificate) != bool(key) or not (token or key):
        raise _failure(plugin, "must give a token, or a certificate with its key.")
    return {
        "token": token,
        "client-certificate-data": _base64(certificate),
        "client-key-data": _base64(key),
    }


def _base64(text: str) -> str:
    return b64encode(text.encode()).decode()


def _failure(plugin: _Plugin, what: str) -> InputError:
    """Leaves out the arguments, the environment and the output, which may all hold secrets."""
    return InputError(f"the exec plugin {plugin.command} {what}".rstrip())
