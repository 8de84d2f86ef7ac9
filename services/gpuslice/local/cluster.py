"""The launcher that `up`, the demo, the tests and the benchmarks share."""

import asyncio
import fcntl
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import aiohttp

from gpuslice.local import commands, home, lanes
from gpuslice.local.manifests import DEFAULT_ACCOUNT
from gpuslice.local.pki import Pki
from gpuslice.local.ports import free_port, steady_port
from gpuslice.local.process import Process
from gpuslice.survey.routes import Loopback
from gpuslice_core.errors import InputError, Outage
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError


class LocalCluster:
    """Entering starts the control plane and Redis, empty. Leaving ends all that was started."""

    process_type = Process

    def __init__(
        self, folder: Path, binaries: Path, *, controllers: str = "*", hosts: Sequence[str] = ()
    ) -> None:
        """`hosts` are further names in the API server's certificate."""
        self._controllers, self._hosts = controllers, hosts
        self.folder, self.binaries = folder.resolve(), binaries
        self.logs = self.folder / "gpuslice-logs"
        self.data = self.folder / "gpuslice-data"
        self.pki = Pki(self.data / "pki")
        self.kubeconfig = self.data / "kubeconfig"
        self.api_port, self.redis_port = free_port(), free_port()
        self.webhook_port, self.extender = free_port(), f"127.0.0.1:{free_port()}"
        self.server = f"https://127.0.0.1:{self.api_port}"
        self.redis_url = f"redis://127.0.0.1:{self.redis_port}/0"
        self.api = Api(str(self.kubeconfig))
        self.answers: Loopback | None = None  # Once the dashboard gives them.
        self.processes: dict[str, Process] = {}
        self._cleanup = ExitStack()

    async def __aenter__(self) -> Self:
        try:
            self._claim_folder()
            await self._start_control_plane()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        with self._cleanup:
            # The state is about to be thrown away, so there is nothing to shut down gently for.
            for process in reversed(self.processes.values()):
                process.kill()
            await self.api.close()

    def publish(self) -> Path:
        """Write FOLDER/kubeconfig, which tells others that the cluster is ready."""
        path = self.folder / "kubeconfig"
        self.pki.write_kubeconfig(path, self.server, answers=self.answers)
        self._cleanup.callback(path.unlink, missing_ok=True)
        return path

    def run(self, name: str, program: str, flags: Sequence[str]) -> Process:
        return self._spawn(name, [self.binaries / program, *flags])

    def run_service(
        self, command: str, *flags: str, name: str = "", env: Mapping[str, str] | None = None
    ) -> Process:
        """Start `gpuslice COMMAND`, as the administrator unless flags or `env` say otherwise."""
        # A browser's open tabs must find the page again after a restart.
        port = steady_port(f"{self.folder} {name}") if command == "dashboard" else free_port()
        defaults = {"KUBECONFIG": str(self.kubeconfig), "GPUSLICE_REDIS_URL": self.redis_url}
        argv = [sys.executable, "-m", "gpuslice", command, *flags, f"--listen=127.0.0.1:{port}"]
        return self._spawn(name or command, argv, port=port, env=defaults | dict(env or {}))

    async def start_services(self, flags: Mapping[str, Sequence[str]]) -> None:
        """Start the commands that `flags` names, and wait until they are ready."""
        for process in [self.run_service(command, *own) for command, own in flags.items()]:
            await until_ready(process)

    async def start_webhook(self, *flags: str, dialects: Sequence[str] = ()) -> Process:
        address = f"127.0.0.1:{self.webhook_port}"
        await lanes.register_webhook(self.api, address, dialects)
        own = [f"--webhook-listen={address}", f"--namespace={home.NAMESPACE}"]
        own += ["--host=127.0.0.1", *(f"--dialect={name}" for name in dialects)]
        webhook = self.run_service("webhook", *own, *flags)
        await until_ready(webhook)
        await webhook.wait_until(lambda: lanes.check_webhook(self.api))
        return webhook

    async def start_dashboard(self) -> None:
        """It answers the commands of those who use the kubeconfig from `publish`."""
        await home.create_secret(self.api, "answers")
        self.answers = Loopback(free_port(), home.NAMESPACE)
        listen = f"--answers-listen=127.0.0.1:{self.answers.port}"
        await until_ready(self.run_service("dashboard", listen, f"--namespace={home.NAMESPACE}"))

    def start_kube_lane(self) -> Process:
        """An allocator must be listening on `extender`."""
        config = self.data / "scheduler-config.json"
        lanes.write_scheduler_config(config, self.kubeconfig, self.extender)
        return self.run(
            "gpuslice-kube", "kube-scheduler", [f"--config={config}", "--secure-port=0"]
        )

    def start_default_scheduler(self) -> None:
        self.run("kube-scheduler", "kube-scheduler", commands.scheduler(self.kubeconfig))

    async def supervise(self, tell: Callable[[str], None]) -> None:
        """Restart whatever exits, as a cluster would."""
        while True:
            await asyncio.sleep(1)
            for process in self.processes.values():
                if (status := process.exit_status) is not None:
                    tell(f"{process.name} exited with {status}; restarting it. See {process.log}")
                    process.start()

    async def api_answers(self, path: str = "/readyz") -> None:
        try:
            await self.api.send("GET", path)
        except ApiError as error:
            raise Outage(str(error)) from None

    def _spawn(
        self,
        name: str,
        command: Sequence[str | Path],
        port: int = 0,
        env: Mapping[str, str] | None = None,
    ) -> Process:
        if old := self.processes.pop(name, None):
            old.kill()
        log = self.logs / f"{name}.log"
        try:
            process = self.process_type(name, command, log, port=port, env=env)
        except OSError as error:
            raise InputError(f"Cannot run {command[0]}: {error.strerror}") from None
        self.processes[name] = process
        return process

    def _claim_folder(self) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = self._cleanup.enter_context((self.folder / "gpuslice.lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"A cluster already runs in {self.folder}. Pass another --dir."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot use --dir {self.folder}: {error.strerror}") from None
        published = self.folder / "kubeconfig"
        if published.exists() and "gpuslice-local" not in published.read_text(errors="replace"):
            raise InputError(f"{published} is not ours to replace. Pass another --dir.")
        published.unlink(missing_ok=True)
        for own in (self.data, self.logs):
            shutil.rmtree(own, ignore_errors=True)
            own.mkdir(mode=0o700)
        self._cleanup.callback(shutil.rmtree, self.data, ignore_errors=True)

    async def _start_control_plane(self) -> None:
        self.pki.create(self._hosts)
        self.pki.write_kubeconfig(self.kubeconfig, self.server)
        etcd_port = free_port()
        self.run("redis", "redis-server", commands.redis(self.data, self.redis_port))
        self.run("etcd", "etcd", commands.etcd(self.data / "etcd", etcd_port, free_port()))
        flags = commands.api_server(self.pki, self.api_port, etcd_port)
        server = self.run("kube-apiserver", "kube-apiserver", flags)
        await server.wait_until(self._storage_and_api_answer)
        flags = commands.controller_manager(self.pki, self.kubeconfig, self.data)
        flags.append(f"--controllers={self._controllers}")
        controllers = self.run("kube-controller-manager", "kube-controller-manager", flags)
        await controllers.wait_until(lambda: self.api_answers(DEFAULT_ACCOUNT))

    async def _storage_and_api_answer(self) -> None:
        for name in ("etcd", "redis"):
            if (process := self.processes[name]).exit_status is not None:
                raise InputError(process.complaint("exited"))
        await self.api_answers()


async def readiness(process: Process, path: str = "/readyz") -> tuple[bool, str]:
    try:
        async with aiohttp.request(
            "GET", f"http://127.0.0.1:{process.port}{path}", timeout=aiohttp.ClientTimeout(total=5)
        ) as response:
            return response.ok, await response.text()
    except (aiohttp.ClientError, OSError):
        return False, "It does not answer."


async def until_ready(process: Process) -> None:
    async def check() -> None:
        ready, problem = await readiness(process)
        if not ready:
            raise Outage(problem.strip())

    await process.wait_until(check)
