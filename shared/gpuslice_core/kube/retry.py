"""Trying a request again."""

import random

import tenacity

from gpuslice_core.kube.errors import Unavailable

ATTEMPTS = 4


def retrying(*also: type[Exception], attempts: int = ATTEMPTS) -> tenacity.AsyncRetrying:
    """A few quick tries, for as long as the server asks us to wait. Longer outages are raised."""
    return tenacity.AsyncRetrying(
        # Listing what is retryable, not what is not, keeps cancellation from being retried.
        retry=tenacity.retry_if_exception_type((Unavailable, *also)),
        wait=_wait,
        stop=tenacity.stop_after_attempt(attempts),
        reraise=True,
    )


def pause_after(error: BaseException | None, failures: int) -> float:
    if isinstance(error, Unavailable):
        return error.retry_after + random.uniform(0, min(0.05 * 2**failures, 1))
    return 0


def _wait(state: tenacity.RetryCallState) -> float:
    return pause_after(state.outcome.exception() if state.outcome else None, state.attempt_number)
