"""One child process, which never outlives us."""

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from gpuslice_core.errors import Outage

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def _die_with_parent() -> None:
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Process:
    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        log: Path,
        *,
        port: int = 0,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.name, self.command, self.log, self.port = name, command, log, port
        # Our own flags' environment twins are not meant for our children.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("GPUSLICE_")}
        self._env = inherited | dict(env or {})
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._env,
                start_new_session=True,  # Ctrl-C reaches us alone, and we stop things in order.
                preexec_fn=_die_with_parent,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exit_status(self) -> int | None:
        return self._child.poll()

    def send(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    async def stop(self, grace: float = 5) -> None:
        self.send(signal.SIGTERM)
        self.send(signal.SIGCONT)
        deadline = time.monotonic() + grace
        try:
            while self.exit_status is None and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
        finally:
            self.kill()

    async def wait_until(self, ready: Callable[[], Awaitable[object]], timeout: float = 90) -> None:
        """Wait for `ready` to stop raising outages."""
        deadline = time.monotonic() + timeout
        while True:
            try:
                await ready()
                return
            except Outage as outage:
                if self.exit_status is not None or time.monotonic() > deadline:
                    what = "exited" if self.exit_status is not None else f"is not ready ({outage})"
                    raise Outage(self.complaint(what)) from None
            await asyncio.sleep(0.1)

    def complaint(self, what: str) -> str:
        tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-8:])
        return f"{self.name} {what}. The end of {self.log}:\n{tail}"
