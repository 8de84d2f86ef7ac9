"""The base of everything that is read from or written as JSON."""

import msgspec


class Record(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """Immutable, camelCase on the wire, and blind to keys that it does not know."""


# The ledger compares records as text to tell whether they changed, so equal must encode equal.
encode = msgspec.json.Encoder(order="deterministic").encode
