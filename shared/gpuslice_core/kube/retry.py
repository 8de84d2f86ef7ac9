"""Trying a request again."""

import random

import tenacity

from gpuslice_core.kube.errors import Unavailable


def retrying(*also: type[Exception], attempts: int = 4) -> tenacity.AsyncRetrying:
    """A few quick tries, for as long as the server asks us to wait. Longer outages are raised."""
    return tenacity.AsyncRetrying(
        # Listing what is retryable, not what is not, keeps cancellation from being retried.
        retry=tenacity.retry_if_exception_type((Unavailable, *also)),
        wait=_wait,
        stop=tenacity.stop_after_attempt(attempts),
        reraise=True,
    )


def _wait(state: tenacity.RetryCallState) -> float:
    if state.outcome and isinstance(error := state.outcome.exception(), Unavailable):
        return error.retry_after + random.uniform(0, min(0.05 * 2**state.attempt_number, 1))
    return 0
