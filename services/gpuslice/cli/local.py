"""The commands around the local cluster."""

import asyncio
import os
import shlex
import sysconfig
import tempfile
from collections.abc import AsyncIterator, Callable, Container, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import CompletionItem

from gpuslice.cli import options, services, webhook
from gpuslice.cli.options import Command, option
from gpuslice.cli.running import print_data, run, run_until_stopped, warn
from gpuslice.local import binaries, files

if TYPE_CHECKING:
    from gpuslice.local.cluster import LocalCluster

DEFAULT_NODES = "3:2x16Gi:T4"
_FILE = click.Path(dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


class Spec(click.types.StringParamType):
    envvar_list_splitter = ";"  # A model's name can hold spaces.

    def shell_complete(self, ctx: Any, param: Any, incomplete: str) -> list[CompletionItem]:
        return [CompletionItem(incomplete, type="file")]


def _default_dir() -> Path:
    return binaries.cache_dir() / "cluster"


def _binary_options() -> Callable[[Command], Command]:
    return options.together(
        option(
            "--kubernetes",
            metavar="VERSION",
            default=binaries.KUBERNETES,
            help="The version to download from conda-forge.",
        ),
        option(
            "--bin-dir",
            type=_FOLDER,
            help=f"Download nothing, and run {', '.join(binaries.PROGRAMS)} from this folder.",
        ),
    )


def nodes_option(**settings: Any) -> Callable[[Command], Command]:
    return option(
        "--nodes",
        multiple=True,
        metavar="SPEC",
        type=Spec(),
        help="NODES:CARDSxSIZE[+CARDSxSIZE][:MODEL], a trace's node CSV, a saved "
        "`kubectl get nodes -o yaml`, or none. A SIZE may end in a link (80Gi@NV18), or be a MIG "
        "profile (1g.10gb). Repeatable.",
        **settings,
    )


@asynccontextmanager
async def _cluster(
    folder: Path | None, flags: Mapping[str, Any], commands: Mapping[str, Sequence[str]]
) -> AsyncIterator["LocalCluster"]:
    """A running cluster with these services and a simulated kubelet. No folder: a temporary one."""
    from gpuslice.local.cluster import LocalCluster

    programs = await binaries.find(flags["bin_dir"], flags["kubernetes"])
    async with AsyncExitStack() as stack:
        folder = folder or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuslice-"))
        )
        warn("Starting etcd, kube-apiserver, kube-controller-manager and Redis...")
        cluster = await stack.enter_async_context(LocalCluster(folder, programs))
        warn(f"Starting {', '.join([*commands, 'simulated-nodes'])}...")
        own = {**commands, "simulated-nodes": ()}
        if "allocator" in own:
            own["allocator"] = [*own["allocator"], f"--extender-listen={cluster.extender}"]
        await cluster.start_services(own)
        yield cluster


async def _start_lanes(cluster: "LocalCluster", flags: Mapping[str, Any]) -> None:
    from gpuslice_core.kube import version

    if (await version.read(cluster.api)).release < (1, 30):
        return warn("Before Kubernetes 1.30, the webhook and the kube lane are left out.")
    if (cluster.binaries / "kube-scheduler").exists():
        cluster.start_kube_lane()
    else:
        warn("--bin-dir has no kube-scheduler, so the kube lane is left out.")
    if not flags.get("no_webhook"):
        taken_over = (f"--take-over={name}" for name in flags.get("take_over", ()))
        await cluster.start_webhook(*taken_over, dialects=flags.get("dialect", ()))
    return None


def _all_services(*allocator: str, node_grace: float = 40) -> dict[str, Sequence[str]]:
    return {
        "watcher": (),
        "allocator": allocator,
        "binder": (),
        "gc": [f"--node-grace={node_grace}"],
    }


@click.command()
@option("--dir", "folder", type=_FOLDER, help="For its kubeconfig and logs. Default: in the cache.")
@nodes_option(default=[DEFAULT_NODES])
@services.policy_option()
@services.preemption_option()
@services.move_after_option()
@services.node_grace_option()
@option("--default-scheduler", is_flag=True, help="Run kube-scheduler too, for all other pods.")
@option("--no-services", is_flag=True, help="Leave all services out, to run your own.")
@option("--no-webhook", is_flag=True, help="Leave the webhook and the admission policies out.")
@webhook.dialect_option()
@option(
    "--take-over",
    multiple=True,
    metavar="NAME",
    help="A scheduler whose GPU pods the webhook routes to us; repeatable.",
)
@_binary_options()
def up(folder: Path | None, **flags: Any) -> None:
    """Run a local cluster with simulated GPU nodes, until Ctrl-C.

    It needs no Docker and no GPU, and starts empty each time.
    """
    from gpuslice.local import nodes
    from gpuslice_core.kube.listing import NODES

    async def main() -> None:
        with files.within_memory():
            described = nodes.describe(flags["nodes"], warn)
        allocator = [f"--policy={flags['policy']}", f"--preemption={flags['preemption']}"]
        hours, seconds = divmod(int(flags["move_after"]), 3600)
        allocator.append(f"--move-after={hours}h{seconds}s")
        commands = _all_services(*allocator, node_grace=flags["node_grace"])
        async with _cluster(
            folder or _default_dir(), flags, {} if flags["no_services"] else commands
        ) as cluster:
            if not flags["no_services"]:
                warn("Starting the dashboard...")
                async with asyncio.TaskGroup() as group:
                    group.create_task(_start_lanes(cluster, flags))
                    group.create_task(cluster.start_dashboard())
            if flags["take_over"] and "webhook" not in cluster.processes:
                warn("--take-over has no effect, because this cluster runs no webhook.")
            if flags["default_scheduler"]:
                cluster.start_default_scheduler()
            await nodes.create_all(cluster.api, NODES.path, described)
            _greet(cluster, cluster.publish(), len(described))
            await cluster.supervise(warn)

    run_until_stopped(main())


def _greet(cluster: "LocalCluster", kubeconfig: Path, nodes: int) -> None:
    running = [
        cluster.processes[name]
        for name in (*_all_services(), "webhook")
        if name in cluster.processes
    ]
    probes = " ".join(f"127.0.0.1:{process.port}" for process in running)
    path = f"{cluster.binaries}:{sysconfig.get_path('scripts')}"  # kubectl's folder, and ours.
    dashboard = cluster.processes.get("dashboard")
    page = f"The dashboard is at http://127.0.0.1:{dashboard.port}/\n" if dashboard else ""
    click.echo(
        f"\nThe cluster is ready. Simulated nodes: {nodes}. In another terminal:\n\n"
        f"  export KUBECONFIG={shlex.quote(str(kubeconfig))}\n"
        f"  export GPUSLICE_REDIS_URL={cluster.redis_url}\n"
        f"  export GPUSLICE_PROBE={shlex.quote(probes)}\n"
        f'  export PATH={shlex.quote(path)}:"$PATH"\n\n'
        "  kubectl get nodes\n"
        "  gpuslice status\n"
        "  gpuslice doctor\n"
        f"  redis-cli -p {cluster.redis_port} SMEMBERS gpuslice:nodes\n\n"
        f"{scheduler_hint(cluster.processes)}\n"
        f"{page}Logs are in {cluster.logs}. Ctrl-C stops everything."
    )


def scheduler_hint(running: Container[str]) -> str:
    """Which pods must name their scheduler, given the programs that run."""
    named = "`schedulerName: gpuslice`"
    if "kube-scheduler" not in running:
        hint = f"{'Pods without a GPU' if 'webhook' in running else 'All pods'} need {named}."
    elif "webhook" in running:
        hint = "No pod needs a schedulerName: kube-scheduler places those without a GPU."
    else:
        hint = f"Pods with a GPU need {named}. kube-scheduler places the others."
    return hint if "allocator" in running else f"{hint} Start gpuslice's services yourself."


@click.command()
@_binary_options()
def demo(**flags: Any) -> None:
    """Watch pods share cards, survive a lost node, and borrow, on a temporary cluster."""
    from gpuslice.cli.tour import NODE_GRACE, tour

    async def main() -> None:
        async with _cluster(None, flags, _all_services(node_grace=NODE_GRACE)) as cluster:
            await _start_lanes(cluster, flags)
            await tour(cluster.api)

    run(main())


@click.command()
@option("--nodes", type=_FILE, required=True, metavar="CSV", help="The trace's nodes.")
@option("--pods", type=_FILE, required=True, metavar="CSV", help="The trace's pods.")
@option("--namespace", "-n", default="replay", metavar="NAME", help="A new namespace for the pods.")
@options.kubeconfig("the cluster of a plain `gpuslice up`, else a temporary one")
@options.output()
@_binary_options()
def replay(nodes: Path, pods: Path, namespace: str, output: str, **flags: Any) -> None:
    """Submit a trace to a local cluster, and report how many pods were placed."""
    from rich.console import Console
    from rich.progress import Progress

    from gpuslice.local import trace
    from gpuslice.local.replay import replay
    from gpuslice_core.kube.api import Api

    async def main() -> None:
        with files.within_memory():
            trace_nodes, trace_pods = trace.read_nodes(nodes), trace.read_pods(pods)
        kubeconfig = flags["kubeconfig"] or os.environ.get("KUBECONFIG")
        if not kubeconfig and (usual := _default_dir() / "kubeconfig").exists():
            kubeconfig = str(usual)
        async with AsyncExitStack() as stack:
            if kubeconfig:
                api = await stack.enter_async_context(Api(kubeconfig))
            else:
                api = (await stack.enter_async_context(_cluster(None, flags, _all_services()))).api
            bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
            task = bar.add_task("Scheduling", total=len(trace_pods))
            result = await replay(
                api,
                trace_nodes,
                trace_pods,
                namespace,
                lambda done: bar.update(task, completed=done),
            )
        if output != "text":
            return print_data(result, output)
        return click.echo(
            f"{result.placed} of {result.pods} pods were placed in {result.seconds} s, "
            f"and {result.waiting} wait. The trace has {result.nodes} nodes."
        )

    run(main())


@click.command("simulated-nodes")
@nodes_option(default=["none"])
@options.kubeconfig("the service account")
@services.service_options(9809)
def simulated_nodes(**flags: Any) -> None:
    """Create simulated nodes, and play the kubelet for them. `up` runs this itself."""
    from gpuslice.local import nodes
    from gpuslice.local.kubelet import Kubelet

    services.serve(flags, lambda to: Kubelet(to.api, nodes.describe(flags["nodes"], warn)).tasks())
