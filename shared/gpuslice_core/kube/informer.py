"""A copy in memory of what is of interest in the objects of one kind."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from gpuslice_core.errors import Outage
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError
from gpuslice_core.kube.listing import WATCH_SECONDS, Kind, Reflector, T
from gpuslice_core.runtime.health import Pulse
from gpuslice_core.runtime.service import Task

_Item = TypeVar("_Item")


@dataclass
class Informer(Generic[T, _Item]):
    key: Callable[[T], str]
    keep: Callable[[T], _Item | None]
    on_change: Callable[[], None]
    items: dict[str, _Item] = field(default_factory=dict)
    listed: bool = False
    _pulse: Pulse | None = None

    @property
    def problem(self) -> str:
        """Why its follower cannot keep it current."""
        return self._pulse.problem if self._pulse else ""

    async def apply(self, changes: list[tuple[T, bool]], listed: bool = False) -> None:
        for found, gone in changes:
            if not gone and (item := self.keep(found)) is not None:
                self.items[self.key(found)] = item
            else:
                self.items.pop(self.key(found), None)
        self.on_change()
        if self._pulse and listed:  # Part of a list is not yet the whole truth.
            self._pulse.beat()
        elif self._pulse:
            self._pulse.ok()

    async def keep_only(self, listed: set[str]) -> None:
        self.items = {key: item for key, item in self.items.items() if key in listed}
        self.listed = True
        self.on_change()
        if self._pulse:
            self._pulse.ok()

    async def fill(self, api: Api, kind: Kind[T]) -> None:
        with _refusals_as_outages():
            await Reflector(api, kind, self).relist()

    def follower(
        self, api: Api, kind: Kind[T], watch_seconds: int = WATCH_SECONDS, **selectors: str
    ) -> Task:
        # It outlasts an outage, so that a watch which keeps failing costs no list each time.
        reflector = Reflector(api, kind, self, watch_seconds, **selectors)

        async def follow(pulse: Pulse) -> None:
            self._pulse = pulse
            with _refusals_as_outages():
                await reflector.follow()

        return follow


@contextmanager
def _refusals_as_outages() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        raise Outage(f"The API server refused a list or a watch: {error}") from None
