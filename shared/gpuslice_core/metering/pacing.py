"""When a report is worth writing. Each write of a Node goes to all who watch nodes."""

import math

from gpuslice_core.model.report import RENEWAL_SECONDS, Report, Use

_POLLS_FOR_NEWS, _POLLS_FOR_FIGURES = 15, 150
_LEAST_MIB, _LEAST_PART, _LEAST_COMPUTE = 128, 0.1, 15  # A figure has moved by more than these.


def pause(report: Report, standing: Report, poll: float) -> float:
    """The seconds that must have passed since the last write."""
    if _what_evicts(report) != _what_evicts(standing):
        return 0
    if _news(report) != _news(standing):
        return _POLLS_FOR_NEWS * poll
    moved = any(_has_moved(use, standing.used[uid]) for uid, use in report.used.items())
    if moved or report.limited != standing.limited:
        return _POLLS_FOR_FIGURES * poll
    return 0 if report.used and report.at - standing.at > RENEWAL_SECONDS else math.inf


def _what_evicts(report: Report) -> dict[str, str]:
    return {uid: use.confirms for uid, use in report.used.items() if use.forfeit}


def _news(report: Report) -> object:
    limited = {
        uid: (each.layer, each.why, bool(each.over_budget), bool(each.card_full))
        for uid, each in report.limited.items()
    }
    used = {uid: (use.idle_since, use.compute is None) for uid, use in report.used.items()}
    return report.limits, report.layer, limited, used


def _has_moved(new: Use, old: Use) -> bool:
    """Any rise of the memory peak counts, since a smaller request is suggested from that peak."""
    least = max(_LEAST_MIB, _LEAST_PART * old.memory_mib)
    return (
        new.peak_mib > old.peak_mib
        or abs(new.memory_mib - old.memory_mib) > least
        or abs((new.compute or 0) - (old.compute or 0)) > _LEAST_COMPUTE
        or new.peak_compute - old.peak_compute > _LEAST_COMPUTE
    )
