"""The API server's version."""

import re

from gpuslice_core.kube.api import Api
from gpuslice_core.model.record import Record


class Version(Record, frozen=True):
    git_version: str

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.git_version)[:2]))


async def read(api: Api) -> Version:
    return await api.get("/version", Version)
