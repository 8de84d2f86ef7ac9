"""What we ask of the kubelet."""

from pathlib import Path
from typing import NamedTuple

import grpc
import msgspec

from gpuslice.agent import wire_pb2 as wire
from gpuslice.agent.settings import Settings
from gpuslice_core.errors import Outage
from gpuslice_core.model import names

# Go servers refuse the authority that gRPC makes from a socket's path.
_OPTIONS = (("grpc.default_authority", "localhost"), ("grpc.max_receive_message_length", -1))


class Listed(NamedTuple):
    """A pod that the kubelet knows. It gives no UID, and leaves out plain init containers."""

    namespace: str
    name: str
    served: frozenset[str]


class _Entry(msgspec.Struct):
    PodUID: str
    ContainerName: str
    ResourceName: str


class _Data(msgspec.Struct):
    PodDeviceEntries: list[_Entry] | None = None


class _Checkpoint(msgspec.Struct):
    Data: _Data


async def register(settings: Settings, endpoint: str) -> None:
    request = wire.RegisterRequest(version="v1beta1", endpoint=endpoint, resource_name=names.GPU)
    socket = settings.plugin_dir / "kubelet.sock"
    await _call(socket, "/v1beta1.Registration/Register", request.SerializeToString())


async def list_pods(settings: Settings) -> list[Listed]:
    socket = settings.kubelet_dir / "pod-resources" / "kubelet.sock"
    reply = await _call(socket, "/v1.PodResourcesLister/List", b"")
    return [
        Listed(
            pod.namespace,
            pod.name,
            frozenset(
                container.name
                for container in pod.containers
                if any(devices.resource_name == names.GPU for devices in container.devices)
            ),
        )
        for pod in wire.ListPodResourcesResponse.FromString(reply).pods
    ]


def served(settings: Settings) -> set[tuple[str, str]]:
    """Pod UIDs and containers that have their cards. The kubelet notes each before the next."""
    path = settings.plugin_dir / "kubelet_internal_checkpoint"
    try:
        entries = msgspec.json.decode(path.read_bytes(), type=_Checkpoint).Data.PodDeviceEntries
    except (OSError, msgspec.DecodeError) as error:
        raise Outage(f"Cannot read the kubelet's checkpoint {path}: {error}") from None
    return {(e.PodUID, e.ContainerName) for e in entries or () if e.ResourceName == names.GPU}


async def _call(socket: Path, method: str, request: bytes) -> bytes:
    try:
        async with grpc.aio.insecure_channel(f"unix:{socket}", _OPTIONS) as channel:
            call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)
            return await call(request, timeout=5)
    except grpc.aio.AioRpcError as error:
        if error.code() is not grpc.StatusCode.UNAVAILABLE:
            raise Outage(f"The kubelet answered at {socket}: {error.details()}") from None
        raise Outage(
            f"No kubelet answers at {socket}. Is it running, and is --kubelet-dir its folder?"
        ) from None
