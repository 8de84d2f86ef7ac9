"""`gpuslice why`."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from gpuslice.cli import completion, connect, kubectl, options
from gpuslice.cli.running import BadInput, run
from gpuslice_core.errors import InputError
from gpuslice_core.model.text import NAME_RULE, is_name, quoted

if TYPE_CHECKING:
    from gpuslice.survey.answer import Answer
    from gpuslice_core.kube.api import Api


@click.command()
@click.argument("pod", shell_complete=completion.pods)
@kubectl.scope("The pod's namespace. Default: the context's.")
@options.output("wide")
@options.source()
@kubectl.access()
def why(pod: str, output: str, **flags: Any) -> None:
    """Say why a pod waits and what would help, or which cards it holds, or who evicted it.

    POD is NAME, pod/NAME or NAMESPACE/NAME, or a workload: deploy/NAME, job/NAME, sts/NAME or
    ds/NAME. It needs no access to Redis.
    """
    from gpuslice.cli import render, why_text

    given, name = split_pod(pod)

    async def main() -> "Answer":
        async with connect.api(flags) as api:
            return await _ask(api, given, name, flags)

    answer = run(main())
    render.show(output, answer, why_text.lines(answer, wide=output == "wide"))


async def _ask(api: "Api", given: str, name: str, flags: Mapping[str, Any]) -> "Answer":
    from gpuslice.cli.survey import remote_for
    from gpuslice.survey import ask, lookup, workloads
    from gpuslice_core.kube.errors import Denied

    remote = await remote_for(api, flags)
    if not (kind := workloads.KINDS.get(given)):
        return await ask.about_pod(api, remote, await namespace_for(api, given, name, flags), name)
    namespace = flags["namespace"] or api.default_namespace()
    if flags["all_namespaces"]:
        namespace = await lookup.namespace_of(api, name, kind.everywhere, kind.name)
    if answer := await ask.about_workload(api, remote, kind, namespace, name):
        return answer
    with suppress(InputError, Denied):  # A namespace may be called "jobs".
        return await ask.about_pod(api, remote, given, name)
    raise InputError(f"There is no {kind.name} {name} in the namespace {namespace}.")


def split_pod(pod: str) -> tuple[str, str]:
    """Its namespace, if it names one, and its name."""
    prefix, slash, name = pod.rpartition("/")
    if not is_name(name) or (slash and not is_name(prefix)):
        raise BadInput(f"{quoted(pod)} is not NAME or NAMESPACE/NAME. {NAME_RULE}")
    return "" if prefix in ("po", "pod", "pods") else prefix, name


async def namespace_for(api: "Api", given: str, name: str, flags: Mapping[str, Any]) -> str:
    from gpuslice.survey.lookup import namespace_of

    if flags["all_namespaces"] and not given:
        return await namespace_of(api, name)
    return given or flags["namespace"] or api.default_namespace()
