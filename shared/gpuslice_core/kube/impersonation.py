"""A kubeconfig's `as` fields, as the headers that make the API server act on them."""

from urllib.parse import quote

import msgspec

from gpuslice_core.errors import InputError
from gpuslice_core.kube.kubeconfig import Entry


class _Fields(msgspec.Struct, rename="kebab"):
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


def headers(user: Entry) -> list[tuple[str, str]]:
    """Pairs, because a header is repeated for each group and each extra value."""
    fields = msgspec.convert(user, _Fields)
    if not fields.as_user:
        if fields != _Fields():
            raise InputError("as-uid, as-groups and as-user-extra need a user's name. Add `as`.")
        return []
    found = [("Impersonate-User", fields.as_user)]
    if fields.as_uid:
        found.append(("Impersonate-Uid", fields.as_uid))
    found += [("Impersonate-Group", group) for group in fields.as_groups]
    for key, values in fields.as_user_extra.items():
        # The server reads keys in lower case. aiohttp drops one of two that differ only in case.
        found += [(f"Impersonate-Extra-{quote(key, safe='').lower()}", value) for value in values]
    if any(character < " " or character == "\x7f" for _, value in found for character in value):
        raise InputError("an `as` field has a control character in it. Remove that.")
    return found
