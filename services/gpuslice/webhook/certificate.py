"""The certificate that the webhook serves: its own, or one from a folder."""

import asyncio
import ssl
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import structlog
from cryptography import x509

from gpuslice_core import certificates
from gpuslice_core.errors import Outage
from gpuslice_core.kube import secrets, webhooks
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import ApiError, Conflict
from gpuslice_core.runtime.health import Pulse

log = structlog.get_logger()

_POLL = 5


class Served:
    """New connections get the newest certificate. Open ones go on undisturbed."""

    def __init__(self) -> None:
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._pem = b""

    def use(self, pem: bytes) -> None:
        """A certificate with its key."""
        if pem == self._pem:
            return
        try:
            with tempfile.NamedTemporaryFile() as file:  # The ssl module reads only files.
                file.write(pem)
                file.flush()
                # A pair that fails to load would leave the context with half of it.
                for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.context):
                    context.load_cert_chain(file.name)
        except OSError as error:
            raise Outage(f"Cannot use the certificate and its key: {error}") from None
        self._pem = pem
        log.info("serving certificate", serial=f"{_certificate(pem).serial_number:x}")


async def follow_folder(served: Served, folder: Path, pulse: Pulse) -> None:
    while True:
        try:
            served.use(b"\n".join((folder / name).read_bytes() for name in ("tls.crt", "tls.key")))
        except OSError as error:
            raise Outage(f"--tls-dir needs tls.crt and tls.key: {error}") from None
        pulse.ok()
        await asyncio.sleep(1)


@dataclass
class Own:
    """Replicas share a Secret with the current certificate and the one before it.

    The API server is told to trust both. A replica moves to the current one only when that has had
    time to reach every API server, so there is no moment at which a call fails.
    """

    api: Api
    served: Served
    namespace: str
    secret: str
    configuration: str
    hosts: Sequence[str]
    lifetime: float
    _current: bytes = b""
    _trusted_since: float = 0

    async def run(self, pulse: Pulse) -> None:
        poll = min(_POLL, self.lifetime / 20)
        while True:
            try:
                await self._step(settle=2 * poll)
                pulse.ok()
            except Conflict:  # Another replica was first.
                continue
            except (ApiError, Outage) as error:
                if not self._current:
                    raise Outage(f"Cannot set up the certificate: {error}") from None
                # Going unready would refuse every GPU pod, while this certificate still works.
                log.warning("cannot renew the certificate", cause=str(error))
                pulse.beat()
            await asyncio.sleep(poll)

    async def _step(self, settle: float) -> None:
        secret = await secrets.read(self.api, self.namespace, self.secret)
        previous, current = secret.get("previous.pem"), secret.get("current.pem")
        if not self._is_good(current, share_left=1 / 3):
            new = certificates.self_signed("gpuslice-webhook", self.hosts, self.lifetime)
            previous, current = current, b"".join(new)
            await secrets.update(
                self.api, secret, {"previous.pem": previous, "current.pem": current}
            )
            log.info("made a certificate")
        usable = [pem for pem in (previous, current) if self._is_good(pem, share_left=0)]
        bundle = b"".join(certificates.public_part(_certificate(pem)) for pem in usable)
        await webhooks.trust(self.api, self.configuration, bundle)
        if current != self._current:
            self._current, self._trusted_since = current, time.monotonic()
        settled = time.monotonic() - self._trusted_since >= settle
        self.served.use(current if settled else usable[0])

    def _is_good(self, pem: bytes, share_left: float) -> bool:
        try:
            certificate = _certificate(pem)
        except ValueError:
            return False
        left = (certificate.not_valid_after_utc - datetime.now(UTC)).total_seconds()
        return left > share_left * self.lifetime and set(self.hosts) <= certificates.hosts(
            certificate
        )


def _certificate(pem: bytes) -> x509.Certificate:
    return x509.load_pem_x509_certificate(pem)
