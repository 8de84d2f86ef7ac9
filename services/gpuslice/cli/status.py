"""`gpuslice status`."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click

from gpuslice.cli import connect, kubectl, options
from gpuslice.cli.options import option
from gpuslice.cli.running import run, run_until_stopped, warn
from gpuslice_core.model.text import plain

if TYPE_CHECKING:
    from rich.console import Console

    from gpuslice.survey.views import Survey


@click.command()
@kubectl.scope("Only its pods, and the cards that they hold. Default: all.")
@option("--watch", "-w", is_flag=True, help="Keep showing it as it changes.")
@options.output("wide")
@options.source()
@kubectl.access()
def status(watch: bool, output: str, **flags: Any) -> None:
    """Show each card, who holds it, and who waits.

    It reads the API server, and needs no access to Redis.
    """
    from rich.console import Console

    from gpuslice.cli.survey import follow, remote_for, survey

    namespace = kubectl.narrowed_to(flags)
    view = _View(Console(), output, namespace)

    async def main() -> None:
        async with connect.api(flags) as api:
            if not watch:
                return view.print(await survey(api, namespace, await remote_for(api, flags)))
            from gpuslice_core.runtime import logs

            logs.configure("status", "error", "text")
            with ExitStack() as stack:
                live = view.console.is_terminal and output in ("text", "wide")
                return await follow(api, view.redraw(stack) if live else view.append, namespace)

    (run_until_stopped if watch else run)(main())


class _View:
    def __init__(self, console: "Console", output: str, namespace: str) -> None:
        self.console, self._output, self._namespace = console, output, namespace
        self._wide = output == "wide"
        self._last: Survey | None = None
        self._problem = ""

    def print(self, survey: "Survey") -> None:
        from gpuslice.cli import render, survey_text

        render.show(self._output, survey, survey_text.lines(survey, self._wide, self._namespace))

    def append(self, survey: "Survey", problem: str) -> None:
        """For a pipe: the whole survey again, after each change."""
        if problem and problem != self._problem:
            warn(plain(problem))
        self._problem = problem
        if survey != self._last:
            if self._last and self._output != "json":
                click.echo("---")
            self._last = survey
            self.print(survey)

    def redraw(self, stack: ExitStack) -> Callable[["Survey", str], None]:
        """For a terminal. Where the screen is too short, the cards yield to the totals."""
        from itertools import islice

        from rich.live import Live
        from rich.text import Text

        from gpuslice.cli import render, survey_text

        live = stack.enter_context(Live(console=self.console, auto_refresh=False))

        def cut(lines: Iterable[render.Printable], room: int) -> list[Text]:
            kept = [render.as_text(line) for line in islice(lines, max(room, 1) + 1)]
            if len(kept) > max(room, 1):
                kept[-2:] = [Text("... (without --watch, all is shown)", "dim")]
            return kept

        def draw(survey: "Survey", problem: str) -> None:
            height = self.console.height
            top = [Text(f"Out of date. {plain(problem)}", "bold red")] if problem else []
            free = height - len(top) - 1
            rest = list(
                islice(survey_text.summary_lines(survey, self._wide, self._namespace), height)
            )
            cards = cut(survey_text.map_lines(survey, self._wide), max(free - len(rest), free // 2))
            below = cut(rest, free - len(cards))
            live.update(Text("\n").join([*top, *cards, *below]), refresh=True)

        return draw
