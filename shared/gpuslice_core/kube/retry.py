"""Trying a request again."""

import tenacity

from gpuslice_core.kube.errors import Unavailable

_backoff = tenacity.wait_random_exponential(multiplier=0.1, max=1)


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
    error = state.outcome.exception() if state.outcome else None
    if isinstance(error, Unavailable):
        return error.retry_after + _backoff(state)
    return 0
