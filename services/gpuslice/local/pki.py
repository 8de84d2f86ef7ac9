"""Keys, a certificate and an administrator's token for a throw-away API server."""

import ipaddress
import json
import os
import secrets
from base64 import b64encode
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Pki:
    def __init__(self, folder: Path) -> None:
        self.certificate = folder / "apiserver.crt"  # Self-signed, so it is its own authority.
        self.key = folder / "apiserver.key"
        self.account_key = folder / "service-accounts.key"
        self.tokens = folder / "tokens.csv"

    def create(self, hosts: Sequence[str] = ()) -> None:
        self.tokens.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        key = _new_key(self.key)
        _new_key(self.account_key)
        write_private(self.tokens, f"{secrets.token_hex(24)},admin,admin,system:masters\n")
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "gpuslice-local")])
        addresses = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), *map(x509.DNSName, hosts)]
        now = datetime.now(UTC)
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=3650))
            .add_extension(x509.SubjectAlternativeName(addresses), critical=False)
            .sign(key, hashes.SHA256())
        )
        self.certificate.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))

    def write_kubeconfig(self, path: Path, server: str, token: str | None = None) -> None:
        """For the administrator, or for whoever `token` belongs to."""
        authority = b64encode(self.certificate.read_bytes()).decode()
        name = "gpuslice-local"
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [
                {
                    "name": name,
                    "cluster": {"server": server, "certificate-authority-data": authority},
                }
            ],
            "users": [
                {"name": name, "user": {"token": token or self.tokens.read_text().split(",")[0]}}
            ],
        }
        write_private(path, json.dumps(config, indent=2) + "\n")


def write_private(path: Path, text: str) -> None:
    """Readable by its owner alone, and never seen half written."""
    draft = path.with_name(path.name + ".new")
    with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
    draft.replace(path)


def _new_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    write_private(path, pem.decode())
    return key
