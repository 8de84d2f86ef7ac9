"""Writing Events on pods."""

import hashlib
from contextlib import suppress
from typing import Literal

import structlog

from gpuslice_core.errors import Outage
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError, Conflict
from gpuslice_core.kube.pods import timestamp
from gpuslice_core.kube.retry import retrying
from gpuslice_core.model.objects import PodRef

log = structlog.get_logger()


async def record(
    api: Api,
    pod: PodRef,
    severity: Literal["Normal", "Warning"],
    reason: str,
    message: str,
    *,
    once_per: str = "",
) -> bool:
    """Record an Event, once for each pod, reason and `once_per`, whichever replica tries.

    An Event is a courtesy. Failing to write one is logged, and stops nothing. Returns
    whether it stands.
    """
    digest = hashlib.sha256(f"{pod.uid} {reason} {once_per}".encode()).hexdigest()[:16]
    now = timestamp()
    event = {
        "metadata": {"name": f"{pod.name[:200].rstrip('.-')}.{digest}"},
        "involvedObject": {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": pod.namespace,
            "name": pod.name,
            "uid": pod.uid,
        },
        "type": severity,
        "reason": reason,
        "message": message,
        "source": {"component": "gpuslice"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        with suppress(Conflict):
            await retrying()(api.send, "POST", f"/api/v1/namespaces/{pod.namespace}/events", event)
    except (Outage, ApiError) as error:
        log.warning("event not recorded", pod=str(pod), reason=reason, cause=str(error))
        return False
    return True
