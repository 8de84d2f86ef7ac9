"""`gpuslice simulate`."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import click
from click.core import ParameterSource

from gpuslice.cli import local, options, services
from gpuslice.cli.options import Number, option
from gpuslice.cli.running import BadInput, print_data, warn
from gpuslice.local import files
from gpuslice_core.errors import InputError
from gpuslice_core.model.text import comma_list, plain

_COMPARISONS = ("private", "no-budgets")
_ONLY_AS_GIVEN = ("keep_running", "buy", "price")
_ONLY_WITH = {
    "pods": ("load", "seeds", "memory_unit", *_ONLY_AS_GIVEN),
    "jobs": ("teams", "compare", "checkpoint", "preemption"),
}


class _Answer(NamedTuple):
    data: dict[str, Any]
    lines: Iterator[str]
    draw: Callable[[], str]


class _Comparisons(click.ParamType[list[str]]):
    name = "runs"

    def convert(self, value: Any, param: Any, ctx: Any) -> list[str]:
        valid = options.choice(*_COMPARISONS)
        return [valid.convert(part, param, ctx) for part in comma_list(value)]


class _Seeds(click.ParamType[list[int]]):
    name = "seeds"

    def convert(self, value: Any, param: Any, ctx: Any) -> list[int]:
        seeds: list[int] = []
        for part in value.split(","):
            found = re.fullmatch(r" *([0-9]{1,9})(?:-([0-9]{1,9}))? *", part)
            span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
            if not 0 < len(span) <= 1000 - len(seeds):
                self.fail(f"{value!r} is not up to 1000 seeds, like 42, 42-51 or 1,5,9.")
            seeds += span
        return seeds


@click.command()
@local.nodes_option(required=True)
@option(
    "--pods",
    type=click.Path(path_type=Path),
    multiple=True,
    help="A trace's pod CSV, or a YAML or JSON file or folder with pods or workloads. Repeatable.",
)
@option(
    "--keep-running",
    is_flag=True,
    help="Leave the running pods of a dump on their cards. Default: place them again.",
)
@option(
    "--buy",
    multiple=True,
    metavar="TYPE",
    type=local.Spec(),
    help="A type of node that could be added: CARDSxSIZE[:MODEL], the name of one of --nodes, or "
    "a file of nodes. Repeatable. Default: each of --nodes.",
)
@options.prices(
    "Of one card of a model, or a whole node of a name or instance type: T4=0.35,H100=4. "
    "Default: the least GPU memory is cheapest."
)
@option(
    "--jobs",
    type=click.Path(dir_okay=False, path_type=Path),
    help="In place of --pods: a CSV of jobs, with submit_time, duration, team and cards.",
)
@option(
    "--teams",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Namespaces with the budgets for --jobs, as YAML or JSON.",
)
@option(
    "--compare",
    type=_Comparisons(),
    multiple=True,
    help="Also run the jobs another way: private (a cluster for each team), no-budgets, or both "
    "with a comma.",
)
@option(
    "--checkpoint",
    type=Number(min=0),
    default=30,
    metavar="MINUTES",
    help="How often a job saves its work. With 0 an eviction loses nothing, and with inf all.",
)
@services.preemption_option()
@services.policy_option()
@option(
    "--load",
    type=Number(1, 1000),
    metavar="PERCENT",
    help="Shuffle the pods, and drop or copy some to reach this demand. Default: 130 for a CSV "
    "or with --seeds; otherwise the pods are placed as given.",
)
@option("--seeds", type=_Seeds(), help="One run for each. Default: 42-51.")
@options.memory_unit("Of aliyun.com/gpu-mem.")
@options.output()
@option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw into this .svg file: allocation against load, or use and queue over time.",
)
def simulate(plot: Path | None, **flags: Any) -> None:
    """Place pods, or play a history of jobs, offline with the allocator's own code."""
    _check(flags)
    if plot and not (plot.suffix.lower() == ".svg" and plot.parent.is_dir()):
        raise BadInput("--plot must name an .svg file, in a folder that exists.")
    try:
        with files.within_memory():
            answer = _play_jobs(flags) if flags["jobs"] else _place_pods(flags)
    except InputError as error:
        raise BadInput(str(error)) from None
    if flags["output"] != "text":
        print_data(answer.data, flags["output"])
    else:
        click.echo("\n".join(map(plain, answer.lines)))
    if plot:
        try:
            plot.write_text(answer.draw(), encoding="utf-8")
        except OSError as error:
            raise BadInput(f"Cannot write {plot}: {error.strerror}") from None


def _check(flags: dict[str, Any]) -> None:
    """A flag of the other mode is refused. Its environment twin may be meant for a service."""
    if bool(flags["pods"]) == bool(flags["jobs"]):
        raise BadInput("Give either --pods or --jobs.")
    other = "pods" if flags["jobs"] else "jobs"
    _refuse(_ONLY_WITH[other], f"goes only with --{other}")
    if flags["jobs"] and flags["compare"] and not flags["teams"]:
        raise BadInput("--compare needs the budgets of --teams.")


def _refuse(names: tuple[str, ...], why: str) -> None:
    for name in names:
        if click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise BadInput(f"--{name.replace('_', '-')} {why}.")


def _place_pods(flags: dict[str, Any]) -> _Answer:
    from gpuslice.cli.render import aligned
    from gpuslice.simulate import inputs, node_types, report, words
    from gpuslice.simulate.plot import svg
    from gpuslice.simulate.pod_files import is_trace

    is_shuffled = flags["load"] or flags["seeds"] or any(map(is_trace, flags["pods"]))
    if is_shuffled:
        _refuse(_ONLY_AS_GIVEN, "is for pods as given, and not for a trace, --load or --seeds")
    keep = flags["keep_running"] and not is_shuffled
    given = inputs.read(flags["nodes"], flags["pods"], flags["memory_unit"], warn, keep)
    types = [] if is_shuffled else node_types.read(given, flags["buy"], flags["price"], warn)
    with _progress_bar("Placing") as progress:
        if is_shuffled:
            load, seeds = flags["load"] or 130, flags["seeds"] or range(42, 52)
            result = report.under_load(given, flags["policy"], load, seeds, progress)
        else:
            result = report.as_given(given, flags["policy"], types, progress)
    lines = words.lines(result, aligned, keep)
    return _Answer(result, lines, lambda: svg({flags["policy"]: result["curve"]}))


def _play_jobs(flags: dict[str, Any]) -> _Answer:
    from gpuslice.cli.render import aligned
    from gpuslice.simulate.jobs import plot, study, words
    from gpuslice.simulate.jobs.driver import Settings
    from gpuslice.simulate.jobs.report import report
    from gpuslice_core.model.eviction import Mode

    settings = Settings(flags["policy"], Mode(flags["preemption"]), flags["checkpoint"] * 60.0)
    given = study.read(flags["nodes"], flags["jobs"], flags["teams"], settings, warn)
    names = dict.fromkeys(name for listed in flags["compare"] for name in listed)
    done, total = count(1), len(given.jobs) * (1 + len(names))
    with _progress_bar("Running jobs") as progress:

        def job_done() -> None:
            progress(next(done) / total)

        run = given.as_given(job_done)
        others = {name: study.COMPARISONS[name](given, job_done) for name in names}
    result = report(given, run, others)
    return _Answer(result, words.lines(result, aligned), lambda: plot.svg(run))


@contextmanager
def _progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Gives a function that takes the part which is done. Only a terminal shows the bar."""
    from rich.console import Console
    from rich.progress import Progress

    if not sys.stderr.isatty():
        yield lambda _: None
        return
    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(title, total=1)
        yield lambda part: bar.update(task, completed=part)
