"""Ending a command or a service on a signal."""

import asyncio
import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

_Result = TypeVar("_Result")


async def until_signalled(main: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
    """Run `main` to its end, cancelling it once on SIGTERM, SIGINT or SIGHUP."""
    task = asyncio.create_task(main)

    def stop() -> None:
        if not task.cancelling():  # A second Ctrl-C must not cut the clean-up short.
            task.cancel()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        under_nohup = number == signal.SIGHUP and signal.getsignal(number) is signal.SIG_IGN
        if not under_nohup:
            asyncio.get_running_loop().add_signal_handler(number, stop)
    with suppress(asyncio.CancelledError):
        await task
    return task
