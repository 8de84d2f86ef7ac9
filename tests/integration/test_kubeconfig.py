"""A kubeconfig means to us what it means to kubectl, which these tests ask too."""

import asyncio
import json
import os
import ssl
from base64 import b64encode
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gpuslice_core import certificates
from gpuslice_core.errors import Outage
from gpuslice_core.kube import credentials
from gpuslice_core.kube.api import Api
from gpuslice_core.kube.errors import Denied
from tests.support.world import execute

REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
EXEC_VERSION = "client.authentication.k8s.io/v1"
SECRET = "hunter2"


class Kubeconfig:
    """The administrator's, for a test to edit. Its user is in a second file, in another folder."""

    def __init__(self, cluster, folder):
        self._kubectl, self.folder, self.user_folder = (
            cluster.binaries / "kubectl",
            folder,
            folder / "me",
        )
        self.user_folder.mkdir()
        self._config = json.loads(cluster.kubeconfig.read_text())
        self._users = self._config.pop("users")
        self.cluster, self.user = self._config["clusters"][0]["cluster"], self._users[0]["user"]

    def write(self):
        files = {
            self.folder / "config": json.dumps(self._config),
            self.user_folder / "config": json.dumps({"users": self._users}),
        }
        for path, text in files.items():
            path.write_text(text)
        return os.pathsep.join(map(str, files))

    async def ours(self):
        """Who the API server takes us for."""
        async with Api(self.write()) as api:
            return json.loads(await api.send("POST", REVIEWS, REVIEW))["status"]["userInfo"]

    async def kubectls(self):
        """Who it takes kubectl for. None if kubectl fails."""
        env = os.environ | {"KUBECONFIG": self.write(), "HOME": str(self.folder)}
        command = (self._kubectl, "create", f"--raw={REVIEWS}", "-f-", "--request-timeout=10s")
        status, out, _ = await execute(*command, env=env, stdin=json.dumps(REVIEW), check=False)
        return None if status else json.loads(out)["status"]["userInfo"]

    async def agreed(self):
        user = await self.ours()
        assert user == await self.kubectls()
        return user

    async def refusal(self):
        with pytest.raises(Outage) as caught:
            await self.ours()
        assert SECRET not in str(caught.value)
        return str(caught.value)

    def use_plugin(self, command="./print-test-token", status=None, **settings):
        """Move the token into a plugin. Returns a file with a line for each thing it was told."""
        status = status or {"token": self.user["token"]}
        reply = {"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status}
        script, told = self.user_folder / "print-test-token", self.folder / "told"
        script.write_text(
            f"#!/bin/sh\nprintenv KUBERNETES_EXEC_INFO | grep . >> {told}\n"
            f"printf %s '{json.dumps(reply)}'\n"
        )
        script.chmod(0o700)
        del self.user["token"]
        usual = {"apiVersion": EXEC_VERSION, "interactiveMode": "Never", "args": None, "env": None}
        self.user["exec"] = usual | {"command": command} | settings
        return told


@pytest.fixture
def config(bare, tmp_path, monkeypatch):
    for name in ("https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return Kubeconfig(bare.cluster, tmp_path)


# Impersonation


async def test_we_are_whom_the_kubeconfig_impersonates(config):
    extra = {"example.com/scope": ["view", "50%"], "Cost centre%2f": ["é"]}
    config.user |= {"as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra}
    user = await config.agreed()
    assert (user["username"], user["uid"], user["groups"][:2]) == ("zoë", "7", ["a", "b"])
    assert user["extra"]["example.com/scope"] == ["view", "50%"]
    async with Api(config.write()) as api:
        with pytest.raises(Denied, match="zoë may not list nodes"):
            await api.send("GET", "/api/v1/nodes")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"as-groups": ["a"]}, "Add `as`"),
        ({"as-uid": "7"}, "Add `as`"),
        ({"as-user-extra": {"scope": ["view"]}}, "Add `as`"),
        ({"as": "zoe", "as-groups": "a"}, "as-groups"),
        ({"as": "zoe\nother"}, "control character"),
    ],
)
async def test_impersonation_that_kubectl_refuses_is_refused(config, fields, cause):
    config.user |= fields
    assert await config.kubectls() is None
    assert cause in await config.refusal()


# Exec plugins


@pytest.mark.parametrize(
    "command", ["./print-test-token", "../me/print-test-token", "print-test-token"]
)
async def test_a_plugin_is_found_beside_the_file_that_names_it(config, monkeypatch, command):
    config.use_plugin(command)
    if "/" not in command:
        assert await config.kubectls() is None
        config.user["exec"]["installHint"] = "Ask the platform team."
        assert "Ask the platform team." in await config.refusal()
        monkeypatch.setenv("PATH", str(config.user_folder), prepend=os.pathsep)
    assert (await config.agreed())["username"] == "admin"


@pytest.mark.parametrize("case", ["not asked", "plain", "everything"])
async def test_a_plugin_is_told_what_kubectl_tells_it(bare, config, case):
    told = config.use_plugin(provideClusterInfo=case != "not asked")
    if case == "everything":
        del config.cluster["certificate-authority-data"]
        (config.folder / "ca.crt").write_bytes(bare.cluster.pki.certificate.read_bytes())
        config.cluster |= {
            "certificate-authority": "ca.crt",
            "tls-server-name": "127.0.0.1",
            "disable-compression": True,
            "extensions": [
                {"name": "other", "extension": {"private": 1}},
                {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "gpus"}},
            ],
        }
    await config.agreed()
    ours, kubectls = map(json.loads, told.read_text().splitlines())
    assert ours == kubectls
    assert ("cluster" in ours["spec"]) == (case != "not asked")


async def test_a_token_in_the_kubeconfig_wins_over_a_plugin(config):
    token = config.user["token"]
    told = config.use_plugin(status={"token": "wrong"})
    config.user["token"] = token
    assert (await config.agreed())["username"] == "admin"
    assert not told.exists()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"command": "sh", "args": ["-c", f"echo {SECRET}; exit 3"]}, "exited with 3"),
        ({"command": "echo", "args": [SECRET]}, "printed no ExecCredential"),
        ({"status": {"clientKeyData": SECRET}}, "a certificate with its key"),
        ({"apiVersion": f"{EXEC_VERSION}beta1"}, "apiVersion"),
        ({"interactiveMode": "Always"}, "needs a terminal"),
        ({"env": [{"value": SECRET}]}, "name"),
    ],
)
async def test_a_plugin_that_fails_is_reported_without_its_secrets(config, settings, cause):
    config.use_plugin(**settings)
    assert await config.kubectls() is None
    assert cause in await config.refusal()


# Proxies


@pytest.mark.parametrize("source", ["proxy-url", "HTTPS_PROXY"])
@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (f"socks5://me:{SECRET}@127.0.0.1:1", "tls-server-name"),
        (f"socks5h://me:{SECRET}@127.0.0.1:1", "tls-server-name"),
        (f"http://me:{SECRET}/@127.0.0.1:1", "http://HOST:PORT"),
    ],
)
async def test_a_proxy_that_we_cannot_use_is_refused(config, monkeypatch, source, url, cause):
    if source == "proxy-url":
        config.cluster[source] = url
    else:
        monkeypatch.setenv(source, url)
    message = await config.refusal()
    assert source in message
    assert cause in message


async def test_no_proxy_may_name_a_network(config, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "socks5://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", "example.com, ::1/128, 127.0.0.0/8")
    assert (await config.ours())["username"] == "admin"
    monkeypatch.setenv("NO_PROXY", "127.1.0.0/16")
    assert "SOCKS" in await config.refusal()


@pytest.mark.parametrize(
    ("answer", "cause"), [(b"HTTP/1.1 407 No\r\n\r\n", "407"), (b"SSH-2.0\r\n\r\n", "not HTTP")]
)
async def test_a_proxy_gets_its_password_and_no_message_does(config, monkeypatch, answer, cause):
    asked = []

    async def refuse(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(answer)
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        monkeypatch.setenv("HTTPS_PROXY", f"me:{SECRET}@127.0.0.1:{port}")  # http:// is implied.
        assert cause in await config.refusal()
    assert b64encode(f"me:{SECRET}".encode()) in asked[0]


# Certificates


class Certificate:
    """As older clusters have them: no key identifiers, no key usage, and nothing critical."""

    def __init__(self, subject, issuer=None, *, host=None, authority=False):
        self.key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        self.name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, subject)])
        issuer = issuer or self
        draft = (
            x509.CertificateBuilder(issuer.name, self.name, self.key.public_key(), 1)
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=1))
            .add_extension(x509.BasicConstraints(authority, None), critical=False)
        )
        if host:
            names = x509.SubjectAlternativeName([x509.DNSName(host)])
            draft = draft.add_extension(names, critical=False)
        self.pem = certificates.public_part(draft.sign(issuer.key, hashes.SHA256()))
        self.key_pem = self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )


@asynccontextmanager
async def showing(certificate, trusted, cluster, config):
    """Put `certificate` in front of the API server, and point `config` there."""
    (config.folder / "front.pem").write_bytes(certificate.pem + certificate.key_pem)
    front = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    front.load_cert_chain(config.folder / "front.pem")
    back = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    back.load_verify_locations(cluster.pki.certificate)

    async def pump(source, sink):
        with suppress(OSError):
            while data := await source.read(2**16):
                sink.write(data)
        sink.close()

    async def serve(reader, writer):
        replies, requests = await asyncio.open_connection("127.0.0.1", cluster.api_port, ssl=back)
        await asyncio.gather(pump(reader, requests), pump(replies, writer))

    server = await asyncio.start_server(serve, "127.0.0.1", ssl=front)
    config.cluster |= {
        "server": f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}",
        "tls-server-name": "kubernetes",
        "certificate-authority-data": b64encode(trusted.pem).decode(),
    }
    try:
        yield front
    finally:
        server.close()


@pytest.fixture
def strict(monkeypatch):
    """The default of Python 3.13 and later, on every version."""
    usual = ssl.create_default_context

    def create(*arguments, **settings):
        context = usual(*arguments, **settings)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("old authority", None),
        ("intermediate authority", None),
        ("other authority", "certificate verify failed"),
        ("other host", "mismatch"),
        ("common name only", "mismatch"),
    ],
)
async def test_we_trust_the_servers_that_kubectl_trusts(bare, config, strict, case, cause):
    root = Certificate("root", authority=True)
    issuer = Certificate("ca", root, authority=True) if case == "intermediate authority" else root
    host = {"other host": "other", "common name only": None}.get(case, "kubernetes")
    trusted = Certificate("root", authority=True) if case == "other authority" else issuer
    async with showing(Certificate("kubernetes", issuer, host=host), trusted, bare.cluster, config):
        if cause:
            assert await config.kubectls() is None
            assert cause in await config.refusal()
        else:
            assert (await config.agreed())["username"] == "admin"


async def test_skipping_verification_is_refused_beside_an_authority(config):
    config.cluster["insecure-skip-tls-verify"] = True
    assert await config.kubectls() is None
    assert "insecure-skip-tls-verify" in await config.refusal()
    del config.cluster["certificate-authority-data"]
    assert (await config.agreed())["username"] == "admin"


@pytest.mark.parametrize("source", ["files", "plugin"])
async def test_a_client_certificate_is_shown(bare, config, source):
    root = Certificate("root", authority=True)
    client, server = Certificate("me", root), Certificate("kubernetes", root, host="kubernetes")
    if source == "plugin":
        pair = {
            "clientCertificateData": client.pem.decode(),
            "clientKeyData": client.key_pem.decode(),
        }
        config.use_plugin(status=pair | {"token": config.user["token"]})
    else:
        (config.user_folder / "me.crt").write_bytes(client.pem)
        (config.user_folder / "me.key").write_bytes(client.key_pem)
        config.user |= {"client-certificate": "me.crt", "client-key": "me.key"}
    async with showing(server, root, bare.cluster, config) as front:
        front.verify_mode = ssl.CERT_REQUIRED
        front.load_verify_locations(cadata=root.pem.decode())
        assert (await config.agreed())["username"] == "admin"


# Tokens


async def test_an_auth_providers_token_is_sent(config):
    token = config.user.pop("token")
    config.user["auth-provider"] = {"name": "gcp", "config": {"access-token": token + "\n"}}
    assert (await config.ours())["username"] == "admin"
    config.user["auth-provider"] = {"name": "oidc", "config": {"client-secret": SECRET}}
    assert "Log in again" in await config.refusal()


async def test_a_pod_reads_its_token_again_while_the_old_one_still_works(bare, config, monkeypatch):
    cluster, account = bare.cluster, "/api/v1/namespaces/default/serviceaccounts/default"
    (config.folder / "ca.crt").write_bytes(cluster.pki.certificate.read_bytes())
    (config.folder / "token").write_text(config.user["token"] + "\n")
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.api_port))
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", config.folder)
    monkeypatch.setattr(credentials, "_TOKEN_FILE_SECONDS", 0)

    async def username():
        return json.loads(await api.send("POST", REVIEWS, REVIEW))["status"]["userInfo"]["username"]

    async with Api(None) as api:
        assert await username() == "admin"
        issued = await bare.call("POST", f"{account}/token", {"spec": {}})
        (config.folder / "token").write_text(issued["status"]["token"])
        assert await username() == "system:serviceaccount:default:default"
        (config.folder / "token").unlink()
        assert await username() == "system:serviceaccount:default:default"
