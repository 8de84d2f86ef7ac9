"""The dashboard's answers as the chart sets them up, with a stand-in for the service proxy.

An API server never proxies to loopback. So the real one judges the caller's right, finds no
Service, and dials nothing; the stand-in then hands the question to the dashboard.
tests/kubelet/test_chart.py goes through the real proxy.
"""

import os
from contextlib import asynccontextmanager

import aiohttp
import yaml
from aiohttp import web

from gpuslice.local.ports import free_port
from tests.support.world import ROOT, gpuslice

_BASE, _FOR_USERS = ("base/dashboard.yaml", "base/answers.yaml"), "components/answers/ask.yaml"
_KINDS = "ServiceAccount", "Secret", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"


@asynccontextmanager
async def answering(world, proxy, users=False):
    """Yields the namespace that it is installed in, and the URL of its port."""
    home, url = await world.namespace(), f"http://127.0.0.1:{free_port()}"
    for file in (*_BASE, _FOR_USERS) if users else _BASE:
        text = (ROOT / "k8s" / file).read_text()
        text = text.replace('namespace: "gpuslice"', f"namespace: {home}")
        await world.add(*(each for each in yaml.safe_load_all(text) if each["kind"] in _KINDS))
    account = await world.kubeconfig_of(home, "dashboard")
    listen = f"--{'' if users else 'keyed-'}answers-listen={url.removeprefix('http://')}"
    await world.start("dashboard", listen, f"--namespace={home}", f"--kubeconfig={account}")

    async def relay(forward):
        if (judged := await forward()).status != 404:
            return judged
        request = forward.request
        path = request.path.partition("/proxy")[2]
        async with aiohttp.request("POST", url + path, data=await request.read()) as reply:
            return web.Response(status=reply.status, body=await reply.read())

    proxy.rules[r"POST \S+/services/\S+/proxy/"] = relay
    try:
        yield home, url
    finally:
        await world.stop("dashboard")


async def user_of(world, namespace, *resources):
    """A kubeconfig that may read these resources in one namespace, and nothing else."""
    rbac, metadata = "rbac.authorization.k8s.io", {"name": "user", "namespace": namespace}
    rule = {
        "apiGroups": ["", "apps", "batch"],
        "resources": resources,
        "verbs": ["get", "list", "watch"],
    }
    role = {"apiVersion": f"{rbac}/v1", "kind": "Role", "metadata": metadata}
    binding = {
        "kind": "RoleBinding",
        "subjects": [{"kind": "ServiceAccount", **metadata}],
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "user"},
    }
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}
    await world.add(account, role | {"rules": [rule]}, role | binding)
    return await world.kubeconfig_of(namespace, "user")


def through(proxy, kubeconfig):
    """The flag for the same user, by way of the proxy."""
    config = yaml.safe_load(kubeconfig.read_text())
    config["clusters"] = yaml.safe_load(proxy.kubeconfig.read_text())["clusters"]
    (path := kubeconfig.with_suffix(".proxied")).write_text(yaml.safe_dump(config))
    return f"--kubeconfig={path}"


async def answered(*arguments):
    """What a command prints, which must come from the dashboard.

    It then loads nothing that only a listing or a service needs: that takes longer than the answer.
    """
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    _, said, imports = await gpuslice(*arguments, env=env)
    assert {"aiohttp", "aiohttp.web", "numpy", "structlog"} & {*imports.split()} == {"aiohttp"}
    return said
