"""Shell completion: the scripts, and the names that only the cluster knows."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

import click
from click import shell_completion

from gpuslice.cli import connect
from gpuslice_core.errors import InputError, Outage
from gpuslice_core.model.text import is_name

if TYPE_CHECKING:
    from gpuslice_core.kube.api import Api

_PATIENCE = 3
_PLAIN = re.compile(r"[\w.-]+")  # bash puts a completion on the command line unquoted.


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the completion script for a shell.

    For bash and zsh, add this to the shell's start-up file: eval "$(gpuslice completion bash)"
    """
    kind = shell_completion.get_completion_class(shell)
    assert kind
    root = click.get_current_context().find_root().command
    click.echo(kind(root, {}, "gpuslice", "_GPUSLICE_COMPLETE").source())


def contexts(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    from gpuslice_core.kube import credentials

    try:
        found = credentials.contexts(connect.kubeconfig(context.params)).namespaces
    except Outage:
        return []
    return [name for name in found if name.startswith(start) and name.isprintable()]


def namespaces(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    return _ask(context.params, start, lambda api: _names(api, "/api/v1/namespaces"))


def nodes(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    return _ask(context.params, start, lambda api: _names(api, "/api/v1/nodes"))


def cards(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    """Of the node that the first argument names. UUIDs come once one has been begun."""

    async def on_node(api: "Api") -> list[str]:
        from gpuslice_core.kube import nodes
        from gpuslice_core.model.node import read_node

        name = context.params.get("first") or ""
        node = await nodes.read(api, name) if is_name(name) else None
        found = read_node(node).cards if node else ()
        uuids = [card.uuid for card in found if start and _PLAIN.fullmatch(card.uuid)]
        return [str(card.index) for card in found] + uuids

    return _ask(context.params, start, on_node)


def pods(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    async def in_scope(api: "Api") -> list[str]:
        if context.params.get("all_namespaces"):
            return await _names(api, "/api/v1/pods")
        namespace = context.params.get("namespace") or api.default_namespace()
        return await _names(api, f"/api/v1/namespaces/{namespace}/pods")

    return _ask(context.params, start, in_scope)


async def _names(api: "Api", path: str) -> list[str]:
    from gpuslice_core.kube import listing
    from gpuslice_core.model.objects import Object

    return [each.metadata.name async for each in listing.each(api, listing.Kind(path, Object))]


def _ask(
    flags: Mapping[str, Any], start: str, question: Callable[["Api"], Awaitable[list[str]]]
) -> list[str]:
    """In the middle of a command line, a failure is best left unsaid."""
    from gpuslice_core.kube.errors import ApiError

    async def main() -> list[str]:
        # In this order, loading the client does not use up our patience with the API server.
        async with connect.api(flags) as api, asyncio.timeout(_PATIENCE):
            return await question(api)

    try:
        return sorted({name for name in asyncio.run(main()) if name.startswith(start)})
    except (ApiError, InputError, Outage, TimeoutError):
        return []
