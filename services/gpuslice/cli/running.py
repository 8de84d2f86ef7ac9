"""Running a command's coroutine, and turning expected failures into one line."""

import atexit
import gc
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gpuslice_core.errors import InputError, Outage, first
from gpuslice_core.model.text import plain

if TYPE_CHECKING:
    from asyncio import Task

_Result = TypeVar("_Result")


class Failure(click.ClickException):
    def format_message(self) -> str:
        return _plain_lines(self.message)


class BadInput(Failure):
    exit_code = 2


def run(main: Coroutine[Any, Any, _Result]) -> _Result:
    """A signal ends the command with the status 130."""
    if (task := _until_signalled(main)).cancelled():
        raise click.exceptions.Exit(130)
    return task.result()


def run_until_stopped(main: Coroutine[Any, Any, None]) -> None:
    """For a command without an end of its own: a signal is its success."""
    if not (task := _until_signalled(main)).cancelled():
        task.result()


def _until_signalled(main: Coroutine[Any, Any, _Result]) -> "Task[_Result]":
    import uvloop

    from gpuslice_core.runtime.signals import until_signalled

    # Caches hold many objects and make few cycles. By default, collecting takes much of a load.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)  # Otherwise Python goes through them all once more as it exits.
    try:
        return uvloop.run(until_signalled(main))
    except (InputError, Outage, ExceptionGroup) as error:
        cause = first(error)
        if isinstance(cause, InputError):
            raise BadInput(str(cause)) from None
        if isinstance(cause, Outage):
            raise Failure(str(cause)) from None
        raise


def print_data(value: object, output: str) -> None:
    """As JSON or YAML, with the same keys and values."""
    import msgspec

    text = msgspec.json.encode(value)
    if output == "yaml":
        click.echo(msgspec.yaml.encode(msgspec.json.decode(text)), nl=False)
    else:
        click.echo(msgspec.json.format(text))


def warn(message: str) -> None:
    click.echo(_plain_lines(message), err=True)


def _plain_lines(message: str) -> str:
    """It may quote a file's name, or what a server said."""
    return "\n".join(map(plain, message.split("\n")))
