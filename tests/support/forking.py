"""Starting `gpuslice` from a process that has already imported its libraries.

The tests start it hundreds of times, and importing is most of what a start costs. Each start
is still a process of its own, with its own flags, variables, output and signals. The benchmarks,
the chaos run and the tests of the installed command start a new interpreter instead, so their
services also differ in their hash seeds.
"""

import asyncio
import multiprocessing
import os
import sys
import threading
from pathlib import Path
from tempfile import TemporaryDirectory

from gpuslice.local.process import Process

COMMAND = [sys.executable, "-m", "gpuslice"]
# No module of one service belongs here: all would export its metrics.
_IMPORTED = [
    *(__name__, "aiohttp.web", "numpy", "prometheus_client", "pytest", "redis.asyncio"),
    *("structlog", "tenacity", "uvloop", "gpuslice.cli", "gpuslice_core.diagnosis.diagnose"),
    *("gpuslice_core.kube.informer", "gpuslice_core.scheduling.cycle"),
]
_READ_AT_START = ("LANG", "LC_", "LD_", "PYTHON", "TZ")

_server = multiprocessing.get_context("forkserver")
_server.set_forkserver_preload(_IMPORTED)


def can_fork(env):
    """A fork comes too late for the variables that the loader and the interpreter read."""
    names = (name for name in {*env, *os.environ} if name.startswith(_READ_AT_START))
    return all(env.get(name) == os.environ.get(name) for name in names)


class Fork(_server.Process):
    """With those methods of Popen that a Process calls."""

    def __init__(self, arguments, env, out, err, folder="."):
        given = [*map(str, arguments)], {name: str(value) for name, value in env.items()}
        super().__init__(target=_become_gpuslice, args=(*given, out, err, folder), daemon=True)
        self.start()

    def poll(self):
        return self.exitcode

    def wait(self):
        self.join()

    def send_signal(self, number):
        if self.is_alive():
            os.kill(self.pid, number)


class ForkedProcess(Process):
    def start(self):
        if self.command[:3] == COMMAND and can_fork(self._env):
            self.log.touch()
            self._child = Fork(self.command[3:], self._env, self.log, self.log)
        else:
            super().start()


async def run(arguments, env, folder="."):
    """Its exit status, output and errors."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    with TemporaryDirectory() as own:
        out, err = Path(own, "out"), Path(own, "err")
        fork = Fork(arguments, env, out, err, folder)
        loop.add_reader(fork.sentinel, ended.set)
        try:
            await ended.wait()
        finally:
            loop.remove_reader(fork.sentinel)
            fork.kill()
            fork.join()
        return fork.exitcode, out.read_bytes().decode(), err.read_bytes().decode()


def _become_gpuslice(arguments, env, out, err, folder):
    from gpuslice.cli import main

    os.setsid()
    os.chdir(folder)
    threading.Thread(target=_end_with_the_tests, daemon=True).start()
    for path, stream in ((out, sys.stdout), (err, sys.stderr)):
        with path.open("ab") as file:
            os.dup2(file.fileno(), stream.fileno())
    os.environ.clear()
    os.environ.update(env)
    main(arguments, prog_name="gpuslice")


def _end_with_the_tests():
    multiprocessing.parent_process().join()
    os._exit(1)
