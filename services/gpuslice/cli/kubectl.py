"""The flags that users know from kubectl."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import click

from gpuslice.cli import completion, options
from gpuslice.cli.options import Command, Name, option

_WITH_VALUE = "--(?:namespace|context|kubeconfig|output)"
_MOVABLE = re.compile(
    rf"(?P<alone>-[no]|{_WITH_VALUE})|-[no].+|{_WITH_VALUE}=.*|-A|--all-namespaces"
)


class Group(click.Group):
    """As with kubectl, these flags may also stand before the command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = 0
        while at < len(args) and (flag := _MOVABLE.fullmatch(args[at])):
            at += 2 if flag["alone"] else 1
        if at < len(args) and args[at] in self.commands:
            args = [args[at], *args[:at], *args[at + 1 :]]
        return super().parse_args(ctx, args)


def access() -> Callable[[Command], Command]:
    return options.together(
        options.kubeconfig("~/.kube/config"),
        option(
            "--context",
            metavar="NAME",
            shell_complete=completion.contexts,
            help="Of the kubeconfig. Default: its current one.",
        ),
    )


def scope(meaning: str) -> Callable[[Command], Command]:
    return options.together(
        option(
            "--namespace",
            "-n",
            type=Name(),
            envvar="GPUSLICE_POD_NAMESPACE",  # To doctor, GPUSLICE_NAMESPACE is where we run.
            shell_complete=completion.namespaces,
            help=f"{meaning} Its variable is GPUSLICE_POD_NAMESPACE.",
        ),
        option("--all-namespaces", "-A", is_flag=True, help="Look in all, whatever -n says."),
    )


def narrowed_to(flags: Mapping[str, Any]) -> str:
    """The namespace that `scope`'s flags name, or "" for all."""
    return "" if flags["all_namespaces"] else flags["namespace"] or ""
