"""`gpuslice top` and `gpuslice idle`."""

import time
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any

import click

from gpuslice.cli import connect, kubectl, options
from gpuslice.cli.options import option
from gpuslice.cli.running import run
from gpuslice_core.model import names
from gpuslice_core.model.text import age, counted, some_of

if TYPE_CHECKING:
    from rich.text import Text

    from gpuslice.survey.use import PodUse
    from gpuslice.survey.views import Survey


@click.command()
@kubectl.scope("Only its pods. Default: all.")
@options.output()
@options.source()
@kubectl.access()
def top(output: str, **flags: Any) -> None:
    """Show what each pod has booked against what it uses, and suggest a smaller request."""
    from gpuslice.cli import render
    from gpuslice.survey.use import pod_uses

    pods = pod_uses(survey := _survey(flags))
    unknown = sum(not pod.use for pod in pods)
    render.show(output, {"pods": pods}, chain(_top_lines(pods), _unmeasured(unknown, survey)))


@click.command()
@option("--for", "seconds", type=options.Duration(), default="1h", help="The least idle time.")
@kubectl.scope("Only its pods. Default: all.")
@options.output()
@options.source()
@kubectl.access()
def idle(seconds: float, output: str, **flags: Any) -> None:
    """List the pods that hold cards and do no work on them."""
    from gpuslice.cli import render
    from gpuslice.survey.use import idle_pods, pod_uses

    survey = _survey(flags)
    pods = idle_pods(survey, seconds, time.time())
    unknown = sum(not pod.use or pod.use.compute is None for pod in pod_uses(survey))
    lines = chain(_idle_lines(pods, seconds), _unmeasured(unknown, survey))
    render.show(output, {"pods": pods, "unmeasured": unknown}, lines)


def _survey(flags: Mapping[str, Any]) -> "Survey":
    from gpuslice.cli.survey import remote_for, survey

    async def main() -> "Survey":
        async with connect.api(flags) as api:
            return await survey(api, kubectl.narrowed_to(flags), await remote_for(api, flags))

    return run(main())


def _top_lines(pods: list["PodUse"]) -> Iterator["Text"]:
    from rich.text import Text

    from gpuslice.cli.render import size, table

    def row(pod: "PodUse") -> list[str]:
        cells = [f"{pod.namespace}/{pod.name}", pod.node, _booked(pod)]
        if not (use := pod.use):
            return cells + ["-"] * 5
        compute = "-" if use.compute is None else f"{use.compute}%"
        suggested = size(pod.suggested_mib) if pod.suggested_mib else "-"
        used = size(use.memory_mib) + " (over)" * pod.is_over, size(use.peak_mib), compute
        return [*cells, *used, age(time.time() - use.since), suggested]

    if not pods:
        yield Text("No pod holds a card.")
        return
    head = "POD", "NODE", "BOOKED", "USED", "PEAK", "COMPUTE", "WATCHED", "SUGGESTED"
    yield from table(head, [*map(row, pods)])
    saved = sum(p.cards * (p.memory_mib - p.suggested_mib) for p in pods if p.suggested_mib)
    over = [f"{pod.namespace}/{pod.name}" for pod in pods if pod.is_over]
    if saved or over:
        yield Text()
    if saved:
        yield Text(f"The suggested requests would free {size(saved)}.")
    if over:
        yield Text(f"Using more than was booked: {some_of(over)}. Raise {names.MEMORY}.", "yellow")


def _idle_lines(pods: list["PodUse"], seconds: float) -> Iterator["Text"]:
    from rich.text import Text

    from gpuslice.cli.render import table

    now = time.time()
    rows = [
        (
            f"{pod.namespace}/{pod.name}",
            pod.owner or "-",
            age(now - pod.created),
            age(now - pod.use.idle_since),
            _booked(pod),
            pod.node,
            "yes" if pod.use.forfeit else "no",
        )
        for pod in pods
        if pod.use
    ]
    if rows:
        yield from table(("POD", "OWNER", "AGE", "IDLE", "BOOKED", "NODE", "FIRST TO GO"), rows)
    else:
        yield Text(f"No pod has been idle for {age(seconds)}.")


def _unmeasured(count: int, survey: "Survey") -> Iterator["Text"]:
    from rich.text import Text

    if count:
        cause = (
            "Seeing it takes the right to list nodes and all pods."
            if survey.held
            else "See docs/use.md."
        )
        yield Text(f"Not measured: {counted(count, 'pod')}. {cause}", "yellow")


def _booked(pod: "PodUse") -> str:
    from gpuslice.cli.render import size

    each = size(pod.memory_mib) + f", {pod.compute}%" * bool(pod.compute)
    return f"{pod.cards} x {each}" if pod.cards > 1 else each
