"""Two signs of a hung scheduler that show in the API server. The page warns once one has lasted."""

import re
from collections.abc import Iterable, Mapping

from gpuslice.dashboard.figures import Backlog
from gpuslice.dashboard.units import Key
from gpuslice.survey.queue import QueueView
from gpuslice.survey.views import WaitingView
from gpuslice_core.diagnosis.whatif import anywhere, gang_fits
from gpuslice_core.model import names
from gpuslice_core.model.objects import PodObject
from gpuslice_core.model.pod import is_bindable
from gpuslice_core.scheduling.filter.card_search import CardSearch
from gpuslice_core.scheduling.queue.queue import Group

# A condition holds its reason only as text. A test holds these two to the allocator's words.
_NO_PLACE = re.compile(r"nodes are available|can ever hold it|cluster has no nodes")
# These may come from nominations, which only the ledger has, or from the allocator's policy.
_UNCHECKABLE = re.compile(r"keeping room|would pass its limit|for other reasons|of them placed")
_MOST_TRIED = 100  # Groups of like pods, for each snapshot.
_TRIES = 300  # A pod whose cards take a longer search counts as not fitting.


def unanswered(unbound: Iterable[PodObject]) -> Backlog:
    """The pods that our schedulers have neither bound nor given a reason."""
    return Backlog.of(
        [
            int(created.timestamp())
            for pod in unbound
            if pod.spec.scheduler_name in (names.STREAM_LANE, names.KUBE_LANE)
            and is_bindable(pod)
            and not pod.unschedulable
            and (created := pod.metadata.creation_timestamp)
        ]
    )


class Overlooked:
    """The pods that fit, although the allocator last said that there is no place for them.

    A working allocator binds such a pod, or says for whom it keeps the room. In a long queue that
    can take a while, so the time starts again whenever one of those reasons changes or goes.
    """

    def __init__(self) -> None:
        self._reasons: dict[Key, str] = {}
        self._since: dict[str, int] = {}  # By UID, when it was first seen to fit.

    @property
    def backlog(self) -> Backlog:
        return Backlog.of(self._since.values())

    def note(self, view: QueueView, waiting: Mapping[Key, WaitingView], now: int) -> None:
        reasons, suspects = {}, []
        for group in view.queue.ready:
            for pod in (each.pod for each in group.pods if not each.pod.kube_lane):
                key = pod.ref.namespace, pod.ref.name
                if key in waiting and _NO_PLACE.search(reason := waiting[key].reason):
                    reasons[key] = reason
                    if pod is group.first.pod and not _UNCHECKABLE.search(reason):
                        suspects.append(group)
        # While its volume is made, such a pod holds room that only the ledger shows.
        if any(each.pod.kube_lane and each.pod.claims for each in view.queue):
            suspects = []
        since = self._since if reasons == self._reasons else {}
        suspects.sort(key=lambda group: (group.first.pod.created, group.first.uid))
        fitting = (group.first.uid for group in suspects[:_MOST_TRIED] if _fits(view, group))
        self._reasons, self._since = reasons, {uid: since.get(uid, now) for uid in fitting}


def _fits(view: QueueView, group: Group) -> bool:
    if group.gang:
        return gang_fits(view.snapshot, group.gang)
    return anywhere(view.snapshot, group.first.pod, CardSearch(_TRIES)) is not None
