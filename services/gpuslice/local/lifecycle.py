"""What a kubelet would next report about a pod, had it run it."""

import re
from datetime import datetime, timedelta
from typing import Any

from gpuslice_core.model import names
from gpuslice_core.model.objects import Container, PodObject
from gpuslice_core.model.pod import read_pod
from gpuslice_core.model.resources import Role, containers

RUNS_FOR = "gpuslice.io/simulated-seconds"  # A pod annotation.
_JOB_SECONDS = 30
_STAMP = "%Y-%m-%dT%H:%M:%SZ"  # Sorts as text.
_SLEEP = re.compile(r"\bsleep +(\d{1,9}|inf)")


def run_time(pod: PodObject) -> int | None:
    """Seconds until the pod succeeds, or None if it runs until it is deleted."""
    if pod.spec.restart_policy == "Always":
        return None
    if re.fullmatch(r"[0-9]{1,9}", stated := pod.metadata.annotations.get(RUNS_FOR, "")):
        return int(stated)
    words = " ".join(word for c in pod.spec.containers for word in c.command + c.args)
    if sleep := _SLEEP.search(words):
        return None if sleep[1] == "inf" else int(sleep[1])
    owner = pod.metadata.controller
    return _JOB_SECONDS if owner and owner.kind == "Job" else None


def next_status(pod: PodObject, now: datetime) -> dict[str, Any] | None:
    stamp = now.strftime(_STAMP)
    if pod.finished:
        return None
    if pod.terminating:
        return _status(pod, "Failed", stamp, exit_code=143)
    if pod.status.phase == "Pending":
        if read_pod(pod).needs.requests and names.ASSIGNMENT not in pod.metadata.annotations:
            message = f"The pod asks for cards, but was bound without {names.ASSIGNMENT}."
            return {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
        return _status(pod, "Running", stamp, exit_code=None) | {"startTime": stamp}
    seconds, started = run_time(pod), pod.status.start_time
    if seconds is not None and started <= (now - timedelta(seconds=seconds)).strftime(_STAMP):
        return _status(pod, "Succeeded", stamp, exit_code=0)
    return None


def _status(pod: PodObject, phase: str, stamp: str, exit_code: int | None) -> dict[str, Any]:
    def of(container: Container, code: int | None) -> dict[str, Any]:
        reason = "Error" if code else "Completed"
        ended = {"terminated": {"exitCode": code, "reason": reason, "finishedAt": stamp}}
        return {
            "name": container.name,
            "image": container.image,
            "imageID": "",
            "restartCount": 0,
            "started": code is None,
            "ready": code is None,
            "state": {"running": {"startedAt": stamp}} if code is None else ended,
        }

    statuses = [of(c, 0 if role is Role.INIT else exit_code) for role, c in containers(pod.spec)]
    ready = "True" if exit_code is None else "False"
    conditions = {"Initialized": "True", "ContainersReady": ready, "Ready": ready}
    return {
        "phase": phase,
        "conditions": [
            {"type": kind, "status": status, "lastTransitionTime": stamp}
            for kind, status in conditions.items()
        ],
        "initContainerStatuses": statuses[: len(pod.spec.init_containers)],
        "containerStatuses": statuses[len(pod.spec.init_containers) :],
    }
