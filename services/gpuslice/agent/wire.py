"""The kubelet's gRPC messages, as far as we use them: device plugin v1beta1, pod resources v1.

They are declared here, not generated, so that they need no compiler and fit any protobuf release.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is (number, type), and a type in brackets is repeated. A map is repeated Entry.
_MESSAGES: dict[str, dict[str, tuple[int, str]]] = {
    "Empty": {},
    "Entry": {"key": (1, "string"), "value": (2, "string")},
    "RegisterRequest": {
        "version": (1, "string"),
        "endpoint": (2, "string"),
        "resource_name": (3, "string"),
    },
    "Device": {"id": (1, "string"), "health": (2, "string")},
    "ListAndWatchResponse": {"devices": (1, "[Device]")},
    "ContainerRequest": {"device_ids": (1, "[string]")},
    "AllocateRequest": {"containers": (1, "[ContainerRequest]")},
    "CdiDevice": {"name": (1, "string")},
    "Mount": {
        "container_path": (1, "string"),
        "host_path": (2, "string"),
        "read_only": (3, "bool"),
    },
    "DeviceSpec": {
        "container_path": (1, "string"),
        "host_path": (2, "string"),
        "permissions": (3, "string"),
    },
    "ContainerResponse": {
        "envs": (1, "[Entry]"),
        "mounts": (2, "[Mount]"),
        "devices": (3, "[DeviceSpec]"),
        "cdi_devices": (5, "[CdiDevice]"),
    },
    "AllocateResponse": {"containers": (1, "[ContainerResponse]")},
    "ContainerDevices": {"resource_name": (1, "string")},
    "ContainerResources": {"name": (1, "string"), "devices": (2, "[ContainerDevices]")},
    "PodResources": {
        "name": (1, "string"),
        "namespace": (2, "string"),
        "containers": (3, "[ContainerResources]"),
    },
    "ListPodResourcesResponse": {"pods": (1, "[PodResources]")},
}


def _classes() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="kubelet.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        declared = file.message_type.add(name=name)
        for field_name, (number, form) in fields.items():
            label = field.LABEL_REPEATED if form.startswith("[") else field.LABEL_OPTIONAL
            added = declared.field.add(name=field_name, number=number, label=label)
            if (kind := form.strip("[]")) in ("string", "bool"):
                added.type = field.Type.Value(f"TYPE_{kind.upper()}")
            else:
                added.type, added.type_name = field.TYPE_MESSAGE, f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
        for name in _MESSAGES
    }


MESSAGE = _classes()


def pack(message: str, **fields: Any) -> bytes:
    packed: bytes = MESSAGE[message](**fields).SerializeToString()
    return packed
