"""Keys, a certificate and an administrator's token for a throw-away API server."""

import json
import os
import secrets
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path

from gpuslice.survey.routes import Loopback
from gpuslice_core import certificates


class Pki:
    def __init__(self, folder: Path) -> None:
        self.certificate = folder / "apiserver.crt"  # Self-signed, so it is its own authority.
        self.key = folder / "apiserver.key"
        self.account_key = folder / "service-accounts.key"
        self.tokens = folder / "tokens.csv"

    def create(self, hosts: Sequence[str] = ()) -> None:
        self.tokens.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        certificate, key = certificates.self_signed("gpuslice-local", ["127.0.0.1", *hosts], 3e8)
        self.certificate.write_bytes(certificate)
        write_private(self.key, key.decode())
        write_private(self.account_key, certificates.new_key().decode())
        write_private(self.tokens, f"{secrets.token_hex(24)},admin,admin,system:masters\n")

    def write_kubeconfig(
        self, path: Path, server: str, token: str | None = None, answers: Loopback | None = None
    ) -> None:
        """For the administrator, or for whoever `token` belongs to."""
        cluster = {
            "server": server,
            "certificate-authority-data": b64encode(self.certificate.read_bytes()).decode(),
            "extensions": [answers.as_extension()] if answers else [],
        }
        name = "gpuslice-local"
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": cluster}],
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
