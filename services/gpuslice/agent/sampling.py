"""Tracing what NVML says of processes to the pods that they belong to."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from prometheus_client import Gauge

from gpuslice_core.metering.history import Sample
from gpuslice_core.metering.meter import Samples
from gpuslice_core.model.booking import read_booking
from gpuslice_core.model.objects import PodObject
from gpuslice_core.model.quantity import MIB

COMPUTE = Gauge(
    "gpuslice_pod_compute_used_ratio", "Of the time, for a pod.", ["namespace", "pod", "card"]
)

# Amounts by pod UID, then by card. The UID is empty for the processes of no known pod.
ByPod = dict[str, Counter[str]]

# A process's cgroup path holds its pod's UID or its container's id, depending on the cgroup driver.
# systemd writes a UID with underscores.
_IDS = re.compile(r"(?<=pod)[0-9a-f_-]{36}|[0-9a-f]{64}")


def ids_of_process(pid: int, proc: Path = Path("/proc")) -> list[str] | None:
    """None if it has ended, or is in a pid namespace above ours."""
    with suppress(OSError):
        cgroups = (proc / str(pid) / "cgroup").read_text(errors="replace")
        return [found.replace("_", "-") for found in _IDS.findall(cgroups)]
    return None


def container_ids(pod: PodObject) -> dict[str, str]:
    """By name, for the containers that were created. An id comes without its runtime's scheme."""
    statuses = pod.status.container_statuses + pod.status.init_container_statuses
    return {s.name: s.container_id.rpartition("/")[2] for s in statuses if s.container_id}


def by_pod(
    pods: Mapping[str, PodObject], amounts: Mapping[tuple[str, int], int]
) -> tuple[ByPod, Counter[str]]:
    """From amounts by card and pid. Also, by card, those of processes that cannot be seen."""
    owners = {
        each: uid for uid, pod in pods.items() for each in (uid, *container_ids(pod).values())
    }
    traced: ByPod = {}
    untraced = Counter[str]()
    for (card, pid), amount in amounts.items():
        if (ids := ids_of_process(pid)) is None:
            untraced[card] += amount
        else:
            owner = next((owners[found] for found in ids if found in owners), "")
            traced.setdefault(owner, Counter())[card] += amount
    return traced, untraced


def sample(
    pods: Mapping[str, PodObject],
    memory: Mapping[tuple[str, int], int],
    work: Mapping[str, Mapping[int, int]],
) -> Samples:
    """Of the running pods. `work` is as `Nvml.work` gives it."""
    used, _ = by_pod(pods, memory)
    percents = {(card, pid): n for card, own in work.items() for pid, n in own.items()}
    worked, untraced = by_pod(pods, percents)
    booked = {uid: read_booking(pod).cards for uid, pod in pods.items()}
    # Work by a process without a booking may be on any tenant's behalf, as under MPS.
    doubtful = {c for uid, own in worked.items() for c in own if c not in booked.get(uid, ())}
    measured = work.keys() - doubtful - untraced.keys()
    samples: dict[str, dict[str, Sample]] = {}
    COMPUTE.clear()
    for uid, pod in pods.items():
        for card in booked[uid] if pod.status.phase == "Running" else ():
            percent = min(worked.get(uid, Counter())[card], 100)
            known = percent if percent or card in measured else None
            samples.setdefault(uid, {})[card] = Sample(used.get(uid, Counter())[card] // MIB, known)
            if known is not None:
                COMPUTE.labels(pod.metadata.namespace, pod.metadata.name, card).set(known / 100)
    return samples
