"""The teams' budgets, and what else their Namespaces say."""

from collections.abc import AsyncIterator

from gpuslice.doctor.finding import Finding
from gpuslice.survey.teams import report
from gpuslice_core.kube import listing
from gpuslice_core.kube.api import Api
from gpuslice_core.model import names
from gpuslice_core.model.budget import read_budgets, read_namespace
from gpuslice_core.model.text import counted, some_of
from gpuslice_core.model.typos import typos


async def check(api: Api) -> AsyncIterator[Finding]:
    namespaces = {}
    async for each in listing.each(api, listing.NAMESPACES):
        name = each.metadata.name
        namespaces[name] = read_namespace(each)
        for typo in typos(each.metadata.annotations, names.ON_NAMESPACES):
            fix = f"Correct it: kubectl edit namespace {name}"
            yield Finding("teams", "warning", f"Namespace {name}: {typo}", fix)
    budgets = read_budgets(namespaces)
    if not budgets:
        return
    found = await report(api)
    for concern in found.warnings:
        yield Finding("teams", "warning", concern.message, concern.fix)
    if not found.warnings:
        borrowing = [t.team for t in found.teams if any(pool.borrowed_mib for pool in t.pools)]
        beyond = f" Using more than the guarantee: {some_of(borrowing)}." if borrowing else ""
        message = f"The pool can meet the budgets of {counted(len(budgets), 'team')}.{beyond}"
        yield Finding("teams", "ok", message)
