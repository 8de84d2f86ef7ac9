"""The two kinds of failure that are not bugs. Their messages are written for people."""


class InputError(ValueError):
    """Something that a person wrote cannot be used. Trying again will not help."""


class Outage(Exception):
    """Something that we depend on is missing or misconfigured. Say so, wait and try again."""


def first(error: BaseException) -> BaseException:
    """The first that is no group."""
    return first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
