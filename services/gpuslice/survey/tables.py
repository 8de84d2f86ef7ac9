"""Filling a snapshot's catalog from the API server. Each table takes a right of its own."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from gpuslice_core.kube import listing, pod_groups, version
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import Denied, Refused, Unavailable
from gpuslice_core.model.catalog import ACCESS, VOLUME_TABLES, key_of, record_of
from gpuslice_core.model.gang import Membership
from gpuslice_core.model.pod_groups import Access
from gpuslice_core.scheduling.state.snapshot import Snapshot


def replace(snapshot: Snapshot, table: str, records: Mapping[str, object]) -> None:
    """The table then holds these records and no others."""
    snapshot.put_records(table, {**dict.fromkeys(snapshot.catalog.table(table)), **records})


async def fill_namespaces(api: Api, snapshot: Snapshot) -> None:
    await _fill(api, snapshot, "namespaces")


async def fill_namespaces_if_allowed(api: Api, snapshot: Snapshot) -> None:
    """Without them, teams play no part."""
    with suppress(Denied):
        await fill_namespaces(api, snapshot)


async def fill_volumes(api: Api, snapshot: Snapshot) -> None:
    for table in VOLUME_TABLES:
        await _fill(api, snapshot, table)


async def fill_gangs(api: Api, snapshot: Snapshot, members: Iterable[Membership]) -> None:
    """The tables that `terms_of` reads for these members, as far as our own rights show them."""
    for table in {ref.table for member in members for ref in member.lookups}:
        records: dict[str, object] = {}
        access = None
        try:
            if kind := await pod_groups.kind(api, table, await version.offered(api)):
                async for each in listing.each(api, kind):
                    records[key_of(each)] = record_of(table, each)
                access = Access.READ
        except (Denied, Refused):
            access = Access.DENIED
        except Unavailable:
            access = Access.PENDING  # Also the 404 of a kind that has just gone.
        replace(snapshot, table, records)
        snapshot.put_records(ACCESS, {table: access})


async def _fill(api: Api, snapshot: Snapshot, table: str) -> None:
    listed = listing.each(api, listing.CATALOG[table])
    replace(snapshot, table, {key_of(each): record_of(table, each) async for each in listed})
