import io

import click
import pytest
from click.testing import CliRunner
from rich.console import Console

from gpuslice.cli import SECTIONS, main, render, survey_text
from gpuslice.survey.totals import pools
from gpuslice.survey.views import CardView, NodeView, Survey, WaitingView
from tests.support.world import gpuslice


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["allocator", "--policy=tight"], "'binpack', 'spread'"),
        (["watcher", "--listen=9000"], "HOST:PORT"),
        (["binder", "--log-level=loud"], "'debug', 'info'"),
        (["gc", "--node-grace=-1"], "0<=x"),
        (["gc", "--rate=nan"], "not a number"),
        (["gc", "--selector=app=a b"], "app=train"),
        (["gc", "--namespace="], "cannot name a namespace"),
        (["allocator", "--redis-url=localhost:6379"], "redis://HOST:PORT/DB"),
        (["allocator", "--redis-url=redis://localhost/0?tls=1"], "tls"),
        (["agent", "--memory-unit=GiB//"], "'GiB//' is not one of 'GiB', 'MiB'"),
        (["agent", "--memory-margin=512"], "such as 512Mi"),
        (["agent", "--shared-memory=150%"], "0% to 100%"),
        (["up", "--bin-dir=/nonexistent"], "lacks these programs: etcd"),
    ],
)
async def test_a_bad_flag_exits_at_once_with_the_valid_values(arguments, advice):
    status, _, complaint = await gpuslice(*arguments, check=False)
    assert status == 2
    assert advice in complaint
    assert "Traceback" not in complaint


async def test_a_malformed_redis_url_does_not_leak_its_password():
    status, out, err = await gpuslice("allocator", "--redis-url=redis://:hunter2/x@h", check=False)
    assert status == 2
    assert "hunter2" not in out + err


def test_every_flag_has_its_environment_twin():
    for command in main.commands.values():
        shorts = {each.opts[-1] for each in command.params}
        for flag in (each for each in command.params if isinstance(each, click.Option)):
            name = "pod-namespace" if "-n" in flag.opts and "-A" in shorts else flag.opts[0][2:]
            assert flag.envvar == "GPUSLICE_" + name.upper().replace("-", "_")
    result = CliRunner().invoke(main, ["allocator"], env={"GPUSLICE_POLICY": "tight"})
    assert "'tight' is not one of" in result.output


def test_what_users_wrote_cannot_steer_the_terminal():
    hostile = "[red]x\x1b[2J\nforged"
    card = CardView("u", 0, hostile, True, False, 1024)
    nodes = [NodeView("n", True, False, [card], [hostile])]
    survey = Survey(nodes, [WaitingView("d", "p", 0, [], hostile)], [], models=pools(nodes))
    screen = io.StringIO()
    render.write(Console(file=screen), survey_text.lines(survey))
    assert screen.getvalue().count(r"[red]x\x1b[2J\nforged") == 4


def test_every_command_for_people_has_the_same_flags_for_output_and_access():
    shown = {title: [c for c in commands if not c.hidden] for title, commands in SECTIONS.items()}
    services = shown.pop("Services, which the chart runs")
    for command in (each for commands in shown.values() for each in commands):
        flags = {flag.name: flag for flag in command.params}
        if command.name not in ("demo", "up", "dashboard", "completion"):
            assert flags["output"].opts == ["--output", "-o"]
            assert flags["output"].type.choices[:3] == ("text", "json", "yaml")
        if "kubeconfig" in flags and command.name != "replay":  # That one runs on a local cluster.
            assert "context" in flags, command.name
    usage = CliRunner().invoke(main, ["--help"]).output
    assert usage.index("Run workloads:") < usage.index("  why ") < usage.index("Run the pool:")
    assert all(f"\n  {command.name} " in usage for command in services)


def test_a_files_name_cannot_steer_the_terminal(tmp_path):
    (tmp_path / "\x1b[2J.yaml").write_text("{")
    result = CliRunner().invoke(
        main, ["simulate", "--nodes=1:1x16Gi", f"--pods={tmp_path}"], color=True
    )
    assert result.exit_code == 2
    assert r"\x1b[2J.yaml" in result.stderr
    assert "\x1b" not in result.stderr
