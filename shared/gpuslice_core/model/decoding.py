"""Reading Kubernetes objects from JSON, which holds whatever users could get past it."""

import re
from collections.abc import Iterator
from typing import TypeVar

import msgspec

from gpuslice_core.errors import InputError
from gpuslice_core.model.objects import MAX_POD_BYTES, PodObject

_Reply = TypeVar("_Reply")

_TOKEN = re.compile(rb'(?P<free>"fieldsV1":\s*[\[{])|"(?:[^"\\]++|\\.)*+"|([\[{])|([\]}])')


def decode(body: bytes | msgspec.Raw, reply: type[_Reply]) -> _Reply:
    try:
        try:
            found = msgspec.json.decode(body, type=reply)
        except (RecursionError, msgspec.DecodeError):
            found = msgspec.json.decode(b"".join(_without_field_sets(bytes(body))), type=reply)
    except (RecursionError, msgspec.DecodeError) as error:
        raise InputError(f"The JSON cannot be read: {error}") from None
    if isinstance(found, PodObject) and len(body) > MAX_POD_BYTES:
        return msgspec.structs.replace(found, oversized=True)
    return found


def _without_field_sets(body: bytes) -> Iterator[bytes]:
    """`managedFields[].fieldsV1` is free-form, and a user can nest it deeper than we can skip."""
    kept_from = depth = 0
    for token in _TOKEN.finditer(body):
        if depth:
            depth += bool(token["free"] or token[2]) - bool(token[3])
            kept_from = token.end()
        elif token["free"]:
            yield body[kept_from : token.start()] + b'"fieldsV1":null'
            depth = 1
    yield body[kept_from:]
