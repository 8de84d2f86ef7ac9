"""The commands that run one service each."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any

import click

from gpuslice.cli import options
from gpuslice.cli.options import Command, HostPort, Number, choice, option
from gpuslice.cli.running import run, run_until_stopped

if TYPE_CHECKING:
    from aiohttp.web import RouteDef

    from gpuslice_core.bus.store import Store
    from gpuslice_core.kube.api import Api
    from gpuslice_core.runtime.service import Task

POLICIES = ("pack", "binpack", "spread")


class Connections(AsyncExitStack):
    """What the common flags describe, opened if it is asked for and closed on exit."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        super().__init__()
        self._flags = flags

    @cached_property
    def store(self) -> "Store":
        from gpuslice_core.bus.store import RedisSettings, Store

        flags = self._flags
        store = Store(
            RedisSettings(flags["redis_url"], flags["redis_password"], flags["redis_sentinel"])
        )
        self.push_async_callback(store.close)
        return store

    @cached_property
    def api(self) -> "Api":
        from gpuslice_core.kube.api import Api

        api = Api(self._flags["kubeconfig"], self._flags.get("context"))
        self.push_async_callback(api.close)
        return api


def serve(
    flags: Mapping[str, Any],
    tasks: Callable[[Connections], Mapping[str, "Task"]],
    routes: Sequence["RouteDef"] = (),
) -> None:
    from gpuslice_core.runtime import logs, service

    name, to = str(click.get_current_context().info_name), Connections(flags)

    async def describe() -> dict[str, object]:
        if "redis_url" not in flags:
            return {"service": name}
        from gpuslice_core.ledger import facts

        return {"service": name, "redis": await facts.gather(to.store)}

    async def main() -> None:
        async with to:
            await service.serve(flags["listen"], tasks(to), describe, routes)

    logs.configure(name, flags["log_level"], flags["log_format"])
    run_until_stopped(main())


def service_options(port: int) -> Callable[[Command], Command]:
    return options.together(
        option(
            "--listen",
            type=HostPort(),
            default=f"127.0.0.1:{port}",
            help="For /healthz, /readyz and /metrics. The host * means every address.",
        ),
        option(
            "--log-level",
            type=choice("debug", "info", "warning", "error"),
            default="info",
            help="The least that is logged.",
        ),
        option("--log-format", type=choice("json", "text"), default="json", help="Of log lines."),
    )


def policy_option() -> Callable[[Command], Command]:
    return option(
        "--policy",
        type=choice(*POLICIES),
        default=POLICIES[0],
        help="For pods without a gpuslice.io/policy annotation.",
    )


def move_after_option() -> Callable[[Command], Command]:
    return option(
        "--move-after",
        type=options.Duration(),
        default="10m",
        help="How long a pod must have run before it is moved for a waiting one.",
    )


def preemption_option() -> Callable[[Command], Command]:
    return option(
        "--preemption",
        type=choice("on", "off", "dry-run"),
        default="on",
        help="Whether pods are evicted for one that outranks them. dry-run only records whom.",
    )


def node_grace_option() -> Callable[[Command], Command]:
    return option(
        "--node-grace",
        type=Number(0, 10**6),
        default=40,
        metavar="SECONDS",
        help="How long a node must stay gone before its pods are deleted.",
    )


@click.command()
@options.kubeconfig("the service account")
@options.redis()
@service_options(9801)
def watcher(**flags: Any) -> None:
    """Mirror nodes and pods into the ledger."""
    from gpuslice.watcher.service import tasks

    serve(flags, lambda to: tasks(to.store, to.api))


@click.command()
@policy_option()
@preemption_option()
@option(
    "--gang-timeout",
    type=Number(0, 10**6),
    default=300,
    metavar="SECONDS",
    help="A gang that stays half bound for this long is evicted whole. 0 evicts none.",
)
@option(
    "--moves-per-hour",
    type=click.IntRange(0, 10**6),
    default=60,
    help="The most pods marked movable that are moved for waiting ones. 0 turns all moves off.",
)
@move_after_option()
@option("--extender-listen", type=HostPort(), help="Serve kube-scheduler's extender calls here.")
@options.memory_unit("Of /gpushare-scheduler/inspect.")
@options.redis()
@service_options(9802)
def allocator(policy: str, **flags: Any) -> None:
    """Choose a node and cards for each waiting pod."""
    from gpuslice.allocator.service import Settings, tasks
    from gpuslice_core.model.eviction import Mode
    from gpuslice_core.scheduling.preempt.mover import MoveLimits

    moves = MoveLimits(flags["moves_per_hour"], flags["move_after"])
    settings = Settings(policy, Mode(flags["preemption"]), flags["gang_timeout"], moves)
    listen = flags["extender_listen"]
    serve(flags, lambda to: tasks(to.store, settings, listen, flags["memory_unit"]))


@click.command()
@option(
    "--placeholders",
    is_flag=True,
    help="The scaler has this on: a pod that its team's limit holds back is not `Unschedulable`.",
)
@options.kubeconfig("the service account")
@options.redis()
@service_options(9803)
def binder(**flags: Any) -> None:
    """Bind reserved pods, evict victims, and tell waiting pods why they wait."""
    from gpuslice.binder.service import tasks

    serve(flags, lambda to: tasks(to.store, to.api, flags["placeholders"]))


@click.command()
@node_grace_option()
@option(
    "--reservation-timeout",
    type=Number(0, 10**6, min_open=True),
    default=60,
    metavar="SECONDS",
    help="How long a reservation may stay unbound before it is revoked.",
)
@option(
    "--audit-interval",
    type=Number(0.1, 10**9),
    default=300,
    metavar="SECONDS",
    help="How often the ledger is compared with the API server.",
)
@option(
    "--namespace",
    multiple=True,
    metavar="NAME",
    help="Delete pods only in this namespace; repeatable, or a comma list. Default: all.",
)
@option(
    "--selector", metavar="LABELS", help="Delete only pods that match, like app=train,tier!=db."
)
@option(
    "--rate",
    type=Number(0.001, 10**6),
    default=20,
    metavar="PER_SECOND",
    help="The most pods that are deleted, and the most reservations revoked, in a second.",
)
@option("--dry-run", is_flag=True, help="Log what would be done, and change nothing.")
@options.kubeconfig("the service account")
@options.redis()
@service_options(9804)
def gc(**flags: Any) -> None:
    """Delete pods left on vanished nodes, revoke stuck reservations, and audit the ledger."""
    from gpuslice.gc.service import tasks
    from gpuslice.gc.settings import Settings, read_namespaces, read_selector

    def settings() -> Settings:
        return Settings(
            node_grace=flags["node_grace"],
            reservation_timeout=flags["reservation_timeout"],
            rate=flags["rate"],
            audit_interval=flags["audit_interval"],
            dry_run=flags["dry_run"],
            namespaces=read_namespaces(flags["namespace"]),
            selector=read_selector(flags["selector"] or ""),
        )

    serve(flags, lambda to: tasks(to.store, to.api, settings()))


@click.command("ensure-password")
@options.namespace("The Secret's namespace.")
@option("--secret", type=options.Name(), default="redis", help="The Secret, which must exist.")
@options.kubeconfig("the service account")
def ensure_password(**flags: Any) -> None:
    """Give a Secret a random password unless it has one. Redis's pod runs this first."""
    import structlog

    from gpuslice_core.kube import secrets
    from gpuslice_core.runtime import logs, service

    async def ensure() -> None:
        async with Connections(flags) as to:
            made = await secrets.ensure_password(to.api, flags["namespace"], flags["secret"])
        structlog.get_logger().info("password made" if made else "password kept")

    logs.configure("ensure-password", "info", "json")
    run(service.until_done(ensure))


COMMANDS = (watcher, allocator, binder, gc, ensure_password)
