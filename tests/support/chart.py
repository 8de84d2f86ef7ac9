"""Rendering the chart. Run as a program, it writes k8s/ and the schema's lists of settings."""

import asyncio
import json
import re
from collections import defaultdict

import click
import yaml

from gpuslice.cli import main
from gpuslice.local.binaries import KUBERNETES
from tests.support import downloads
from tests.support.world import ROOT, execute

CHART = ROOT / "charts/gpuslice"
PLATFORMS = tuple(yaml.safe_load((CHART / "files/platforms.yaml").read_text()))
# kustomize replaces images by name, so k8s/ leaves them short.
SHORT_NAMES = {
    "image": {"repository": "gpuslice"},
    "redis": {"image": {"repository": "redis"}},
    "scheduler": {"kubeScheduler": {"image": {"repository": "kube-scheduler"}}},
}
_HEADER = "# Written by `make manifests`, from charts/gpuslice/{}. Edit that.\n"
# A file that is not in k8s/base: its folder, and the values that turn it on.
_COMPONENTS = {
    "scaler.yaml": ("scaler", {"scaler": {"enabled": True}}),
    "placeholders.yaml": ("autoscaling", {"scaler": {"enabled": True, "placeholders": True}}),
    "ask.yaml": ("answers", {"dashboard": {"answers": True}}),
    "certificate.yaml": ("cert-manager", {"webhook": {"certManager": True}}),
}
_COMMANDS = {
    "services": ("watcher", "allocator", "binder", "gc", "webhook", "dashboard", "scaler"),
    "agent": ("agent",),
}


async def template(values=None, *flags, helm=downloads.HELM_4, check=True):
    """Helm's exit status, output and errors."""
    usual = ["--namespace=gpuslice", f"--kube-version={KUBERNETES}", "--values=-"]
    command = [await downloads.helm(helm), "template", "gpuslice", CHART, *usual, *flags]
    return await execute(*command, stdin=json.dumps(values or {}), check=check)


async def render(values=None, *flags, **settings):
    return by_name((await template(values, *flags, **settings))[1])


def by_name(text):
    """Manifests by "Kind/name". Only names that are in one namespace will do."""
    manifests = [manifest for manifest in yaml.safe_load_all(text) if manifest]
    found = {f"{m['kind']}/{m['metadata']['name']}": m for m in manifests}
    assert len(found) == len(manifests)
    return found


async def generated():
    """The text of each generated file, by its path."""
    config = "files/scheduler-config.yaml"
    files = {"base/scheduler-config.yaml": _HEADER.format(config) + (CHART / config).read_text()}
    for name, text in (await _by_template({})).items():
        if "settings" not in name:  # kustomize makes the ConfigMaps, and rolls pods by their names.
            files[f"base/{name}"] = text
    for name, (folder, values) in _COMPONENTS.items():
        files[f"components/{folder}/{name}"] = (await _by_template(values))[name]
    schema = CHART / "values.schema.json"
    text = re.sub(r'(make manifests: (\w+)", "enum": )\[.*?\]', _twins, schema.read_text())
    text = re.sub(r'(make manifests: (\w+)", "properties": ).*(?=}\],)', _choices, text)
    return {ROOT / "k8s" / path: text for path, text in files.items()} | {schema: text}


def _twins(found):
    """The environment twins that may be set. A password has no place in a ConfigMap."""
    flags = (flag for name in _COMMANDS[found[2]] for flag in main.commands[name].params)
    return found[1] + json.dumps(
        sorted({flag.envvar for flag in flags} - {"GPUSLICE_REDIS_PASSWORD"})
    )


def _choices(found):
    """The values of those that take one of a few, in any letter case. Empty is the default."""
    choices = defaultdict(set)
    for flag in (flag for name in _COMMANDS[found[2]] for flag in main.commands[name].params):
        if isinstance(flag.type, click.Choice) and not flag.multiple:
            choices[flag.envvar].update(flag.type.choices)
    patterns = {name: f"(?i)^({'|'.join(sorted(own))})?$" for name, own in sorted(choices.items())}
    return found[1] + json.dumps({name: {"pattern": each} for name, each in patterns.items()})


async def _by_template(values):
    _, text, _ = await template(SHORT_NAMES | values)
    documents = defaultdict(list)
    for name, body in re.findall(r"^# Source: \S+/(\S+)\n(.*?)(?=^---|\Z)", text, re.M | re.S):
        documents[name].append(re.sub(r".*gpuslice.io/checksum.*\n", "", body).strip() + "\n")
    return {
        name: _HEADER.format(f"templates/{name}") + "---\n".join(bodies)
        for name, bodies in documents.items()
    }


if __name__ == "__main__":
    for path, text in asyncio.run(generated()).items():
        path.write_text(text)
