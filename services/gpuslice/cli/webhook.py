"""`gpuslice webhook`."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from gpuslice.cli import options, services
from gpuslice.cli.options import Command, HostPort, Name, Number, choice, option
from gpuslice_core.model.selectors import GPU_TOLERATION, Toleration

DIALECTS = ("aliyun", "tencent", "kai", "hami", "nvidia")
_TAINT = re.compile(
    r"(?P<key>[\w./-]{1,317})(=(?P<value>[\w.-]{1,63}))?"
    r"(:(?P<effect>NoSchedule|PreferNoSchedule|NoExecute))?",
    re.ASCII,
)


class _Toleration(click.ParamType[Toleration | None]):
    name = "key[=value][:effect]"

    def convert(self, value: Any, param: Any, ctx: Any) -> Toleration | None:
        if value == "none":
            return None
        if not (taint := _TAINT.fullmatch(value)):
            self.fail(f"{value!r} is not `none`, or a taint such as sku=gpu:NoSchedule.")
        return Toleration(operator="Equal" if taint["value"] else "Exists", **taint.groupdict(""))


def dialect_option() -> Callable[[Command], Command]:
    return option(
        "--dialect",
        type=choice(*DIALECTS),
        multiple=True,
        help="Translate this one too, beside aliyun and tencent; repeatable.",
    )


@click.command()
@option(
    "--webhook-listen",
    type=HostPort(),
    default="127.0.0.1:9443",
    help="Where the API server calls /mutate, over TLS.",
)
@dialect_option()
@option("--no-dialect", type=choice(*DIALECTS), multiple=True, help="Leave this one alone.")
@options.memory_unit("Of aliyun.com/gpu-mem.")
@option(
    "--take-over",
    multiple=True,
    metavar="NAME",
    help="A scheduler whose GPU pods are routed to us, as the default one's are; repeatable.",
)
@option("--runtime-class", type=Name(), help="For GPU pods that name none.")
@option(
    "--toleration",
    type=_Toleration(),
    multiple=True,
    default=[f"{GPU_TOLERATION.key}:{GPU_TOLERATION.effect}"],
    help="A taint that GPU pods are made to tolerate, or `none`; repeatable.",
)
@option(
    "--tls-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Serve its tls.crt and tls.key, as from cert-manager, and make no certificate.",
)
@options.namespace("Of the Secret, and of the Service `webhook`.")
@option("--secret", type=Name(), default="webhook", help="Holds the certificate. It must exist.")
@option(
    "--configuration",
    type=Name(),
    default="gpuslice",
    help="The MutatingWebhookConfiguration that is to trust the certificate.",
)
@option(
    "--host",
    multiple=True,
    metavar="NAME",
    help="A name or address for the certificate; repeatable. Default: the Service's name.",
)
@option(
    "--certificate-lifetime",
    type=Number(5, 10**9),
    default=365 * 86400,
    metavar="SECONDS",
    help="It is renewed when a third is left.",
)
@option(
    "--linger",
    type=Number(0, 600),
    default=0,
    metavar="SECONDS",
    help="How long to go on answering after SIGTERM, while the Service lets go.",
)
@options.kubeconfig("the service account")
@services.service_options(9806)
def webhook(**flags: Any) -> None:
    """Translate, complete and route new GPU pods, and refuse those that can never work."""
    from gpuslice.webhook import certificate
    from gpuslice.webhook.limits import Limits
    from gpuslice.webhook.service import server
    from gpuslice_core.admission import Rules
    from gpuslice_core.dialects import ON_BY_DEFAULT
    from gpuslice_core.kube import rights
    from gpuslice_core.runtime.service import Task, probe

    rules = Rules(
        dialects=tuple({*ON_BY_DEFAULT, *flags["dialect"]} - {*flags["no_dialect"]}),
        unit_mib=flags["memory_unit"],
        take_over=flags["take_over"],
        runtime_class=flags["runtime_class"] or "",
        tolerations=tuple(filter(None, flags["toleration"])),
    )
    served = certificate.Served()
    where = flags["namespace"], flags["secret"], flags["configuration"]

    def tasks(to: services.Connections) -> dict[str, Task]:
        limits, listen = Limits(), flags["webhook_listen"]
        review = {"review": server(to.api, rules, limits, listen, served, flags["linger"])}
        review |= limits.followers(to.api)
        if flags["tls_dir"]:
            return review | {
                "certificate": partial(certificate.follow_folder, served, flags["tls_dir"])
            }
        hosts = flags["host"] or [f"webhook.{flags['namespace']}.svc"]
        own = certificate.Own(to.api, served, *where, hosts, flags["certificate_lifetime"])
        needed = rights.of_webhook(*where)
        return review | {
            "certificate": own.run,
            "rights": probe(lambda: rights.require(to.api, "webhook", needed), every=5),
        }

    services.serve(flags, tasks)
