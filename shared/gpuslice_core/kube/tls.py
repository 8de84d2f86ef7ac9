"""Trusting the API servers that kubectl trusts, whatever the version of Python."""

import ssl
from base64 import b64decode
from contextlib import ExitStack
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple, Self

from gpuslice_core.errors import Outage
from gpuslice_core.kube.kubeconfig import Entry

_Pem = str | bytes | None  # A file's path, or what the file would hold.


class Tls(NamedTuple):
    authority: _Pem
    certificate: _Pem
    key: _Pem
    verify: bool

    @classmethod
    def of(cls, cluster: Entry, user: Entry) -> Self:
        if not cluster["server"].startswith("https"):
            return cls(None, None, None, verify=True)
        own = _pem(user, "client-certificate"), _pem(user, "client-key")
        verify = not cluster.get("insecure-skip-tls-verify")
        return cls(_pem(cluster, "certificate-authority"), *own, verify)

    def __repr__(self) -> str:
        return "Tls(...)"  # It may hold a private key.

    def context(self) -> ssl.SSLContext:
        try:
            with ExitStack() as files:
                tls = ssl.create_default_context(cafile=_as_file(self.authority, files))
                if certificate := _as_file(self.certificate, files):
                    tls.load_cert_chain(certificate, _as_file(self.key, files))
        except OSError as error:
            raise Outage(f"Cannot use the certificates for the API server: {error}") from None
        # Python 3.13 is strict by default, and so demands extensions that older clusters' CAs lack.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        # A kubeconfig's CA may be an intermediate one, without its root.
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        tls.hostname_checks_common_name = False  # kubectl reads only the alternative names.
        if not self.verify:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        return tls


def _pem(entry: Entry, field: str) -> _Pem:
    if data := entry.get(f"{field}-data"):
        return b64decode(data)
    if path := entry.get(field):
        Path(path).stat()  # Its error names the file, and that of `ssl` would not.
    return path


def _as_file(pem: _Pem, files: ExitStack) -> str | None:
    """`ssl` reads a key only from a file."""
    if not isinstance(pem, bytes):
        return pem
    file = files.enter_context(NamedTemporaryFile(buffering=0))  # noqa: SIM115
    file.write(pem)
    return file.name
