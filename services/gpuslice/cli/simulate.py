"""`gpuslice simulate`."""

import re
from pathlib import Path
from typing import Any

import click

from gpuslice.cli import local, options, services
from gpuslice.cli.options import Number, option
from gpuslice.cli.running import BadInput, print_data, warn
from gpuslice_core.errors import InputError
from gpuslice_core.model.text import plain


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
    required=True,
    help="A trace's pod CSV, or a YAML or JSON file or folder with pods or workloads. Repeatable.",
)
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
    help="Draw allocation against load into this .svg file.",
)
def simulate(plot: Path | None, **flags: Any) -> None:
    """Place pods on nodes offline, with the allocator's own code."""
    from rich.console import Console
    from rich.progress import Progress

    from gpuslice.simulate import inputs, report
    from gpuslice.simulate.plot import svg

    if plot and not (plot.suffix.lower() == ".svg" and plot.parent.is_dir()):
        raise BadInput("--plot must name an .svg file, in a folder that exists.")
    try:
        given = inputs.read(flags["nodes"], flags["pods"], flags["memory_unit"], warn)
        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("Placing", total=1)

            def progress(part: float) -> None:
                bar.update(task, completed=part)

            if flags["load"] or flags["seeds"] or any(map(inputs.is_trace, flags["pods"])):
                load, seeds = flags["load"] or 130, flags["seeds"] or range(42, 52)
                result = report.under_load(given, flags["policy"], load, seeds, progress)
            else:
                result = report.as_given(given, flags["policy"], progress)
    except InputError as error:
        raise BadInput(str(error)) from None
    if flags["output"] != "text":
        print_data(result, flags["output"])
    else:
        click.echo("\n".join(map(plain, report.lines(result))))
    if plot:
        try:
            plot.write_text(svg({flags["policy"]: result["curve"]}))
        except OSError as error:
            raise BadInput(f"Cannot write {plot}: {error.strerror}") from None
