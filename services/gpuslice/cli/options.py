"""Flags that several commands share."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from gpuslice.cli.running import warn
from gpuslice_core.errors import InputError
from gpuslice_core.model.duration import read_seconds
from gpuslice_core.model.text import NAME_RULE, is_name

Command = TypeVar("Command", bound=Callable[..., Any])

_DECIMAL_COMMA = re.compile(r"(?<![^,])([^,=]+)=(\d+),(\d+)(?![^,])")


def option(flag: str, *more: str, **settings: Any) -> Callable[[Command], Command]:
    """A flag with its environment twin."""
    twin = "GPUSLICE_" + flag.removeprefix("--").replace("-", "_").upper()
    settings.setdefault("show_default", settings.get("default") is not None)
    settings.setdefault("envvar", twin)
    return click.option(flag, *more, **settings)


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for add in reversed(options):
            command = add(command)
        return command

    return apply


class HostPort(click.ParamType[tuple[str, int]]):
    name = "host:port"

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[str, int]:
        host, colon, port = str(value).rpartition(":")
        if not (colon and port.isdecimal() and len(port) < 6 and 0 < int(port) < 65536):
            self.fail(f"{value!r} is not HOST:PORT, such as 127.0.0.1:9801 or *:9801.")
        return host.strip("[]") or "127.0.0.1", int(port)


class Name(click.ParamType[str]):
    name = "name"

    def convert(self, value: Any, param: Any, ctx: Any) -> str:
        if not is_name(value):
            self.fail(f"{value!r} is not a name. {NAME_RULE}")
        return str(value)


class Number(click.FloatRange):
    """Click's own range lets `nan` through."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        number = super().convert(value, param, ctx)
        if number != number:
            self.fail(f"{value!r} is not a number.")
        return number


class Duration(click.ParamType[float]):
    """It reaches the command in seconds."""

    name = "duration"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        try:
            return read_seconds(value)
        except InputError as error:
            self.fail(str(error))


class _AnyCase(click.Choice[str]):
    """Click's own would show the valid values in lower case."""

    def convert(self, value: Any, param: Any, ctx: Any) -> str:
        spelt = {choice.casefold(): choice for choice in self.choices}
        return super().convert(spelt.get(value.casefold(), value), param, ctx)


def choice(*values: str) -> click.Choice[str]:
    return _AnyCase(values)


def kubeconfig(default: str) -> Callable[[Command], Command]:
    return option("--kubeconfig", metavar="FILE", help=f"Default: KUBECONFIG, else {default}.")


def output(*more: str) -> Callable[[Command], Command]:
    formats = choice("text", "json", "yaml", *more)
    return option("--output", "-o", type=formats, default="text", help="The format.")


def memory_unit(meaning: str) -> Callable[[Command], Command]:
    """gpushare's unit, which reaches the command in MiB."""
    return option(
        "--memory-unit",
        type=choice("GiB", "MiB"),
        default="GiB",
        callback=lambda _context, _flag, unit: 1024 if unit == "GiB" else 1,
        help=meaning,
    )


def prices(meaning: str) -> Callable[[Command], Command]:
    def read(_context: click.Context, _flag: click.Parameter, given: tuple[str, ...]) -> object:
        from gpuslice_core.model.prices import read_prices

        try:
            found = read_prices(",".join(given))
        except InputError as error:
            raise click.BadParameter(str(error)) from error
        for comma in filter(None, map(_DECIMAL_COMMA.search, given)):
            name, whole, rest = comma.groups()
            warn(
                f"--price reads {comma[0]} as {whole} for {name}, and {rest} for all other models. "
                f"For decimals, write {name}={whole}.{rest}."
            )
        return found

    return option(
        "--price", metavar="PRICES", multiple=True, callback=read, help=f"{meaning} Repeatable."
    )


def namespace(meaning: str) -> Callable[[Command], Command]:
    return option("--namespace", "-n", type=Name(), default="gpuslice", help=meaning)


def source() -> Callable[[Command], Command]:
    """Where a survey or an answer comes from."""
    return together(
        option(
            "--installed-in",
            type=Name(),
            default="gpuslice",
            metavar="NAMESPACE",
            help="Where gpuslice runs. On a large pool, its dashboard answers sooner.",
        ),
        option("--direct", is_flag=True, help="Read the cluster, and do not ask the dashboard."),
    )


def redis(
    default: str | None = "redis://127.0.0.1:6379/0", more: str = ""
) -> Callable[[Command], Command]:
    return together(
        option(
            "--redis-url",
            metavar="URL",
            default=default,
            help="redis://, rediss:// (TLS) or unix://." + more,
        ),
        option("--redis-password", metavar="TEXT", help="Best given through the environment."),
        option(
            "--redis-sentinel",
            type=HostPort(),
            multiple=True,
            help="A Sentinel; repeatable. The URL's host is then the primary's name.",
        ),
    )
