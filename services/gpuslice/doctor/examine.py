"""The checks, in order. One that cannot be made stops no other."""

from collections.abc import AsyncIterator, Sequence

from gpuslice.doctor import admission, cluster, nodes, quotas, services, store
from gpuslice.doctor.finding import Finding
from gpuslice_core.bus.store import Store
from gpuslice_core.errors import Outage
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError
from gpuslice_core.ledger import facts
from gpuslice_core.runtime.service import Address


async def examine(
    api: Api, redis: Store | None, namespace: str, probes: Sequence[Address]
) -> list[Finding]:
    findings: list[Finding] = []

    async def run(name: str, check: AsyncIterator[Finding]) -> None:
        try:
            async for finding in check:
                findings.append(finding)
        except (Outage, ApiError) as error:
            fix = "Run doctor with an administrator's kubeconfig."
            findings.append(Finding(name, "warning", f"Not checked. {error}", fix))

    asked = services.Services(api, namespace)
    try:
        version = await cluster.version(api)
    except (Outage, ApiError) as error:
        fix = "Pass --kubeconfig or set KUBECONFIG, and see that `kubectl version` works."
        findings.append(Finding("kubernetes", "error", str(error), fix))
    else:
        findings.append(version)
        if probes:
            message = "Not checked: with --probe, the services run outside the cluster."
            findings.append(Finding("installation", "ok", message))
        else:
            await run("installation", cluster.installation(api, namespace))
            await run("services", asked.in_cluster())
        await run("nodes", nodes.check(api))
        await run("quotas", quotas.check(api))
        if asked.any_found or probes:
            await run("webhook", admission.check(api, version.level == "ok", outside=bool(probes)))
    await run("services", asked.at(probes))
    findings += store.judge(await facts.gather(redis) if redis else asked.redis, asked.any_found)
    return findings
