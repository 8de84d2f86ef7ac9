"""The teams' budgets, and what else their Namespaces say."""

from collections.abc import AsyncIterator

from gpuslice.doctor.finding import Finding
from gpuslice.survey.teams import Report, by_name, list_namespaces, misspelt, report
from gpuslice_core.kube.api import Api
from gpuslice_core.model.budget import read_budgets
from gpuslice_core.model.text import counted, some_of


async def check(api: Api) -> AsyncIterator[Finding]:
    namespaces = await list_namespaces(api)
    budgets = read_budgets(by_name(namespaces))
    found = await report(api, namespaces) if budgets else Report([], misspelt(namespaces))
    for concern in found.warnings:
        yield Finding("teams", "warning", concern.message, concern.fix)
    if budgets and not found.warnings:
        borrowing = [t.team for t in found.teams if any(pool.borrowed_mib for pool in t.pools)]
        beyond = f" Using more than the guarantee: {some_of(borrowing)}." if borrowing else ""
        message = f"The pool can meet the budgets of {counted(len(budgets), 'team')}.{beyond}"
        yield Finding("teams", "ok", message)
