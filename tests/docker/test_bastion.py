"""The manual's way through a bastion. It shares this sandbox for its fixed ports and names."""

import shutil
from pathlib import Path

import pytest

from gpuslice.local.process import Process
from tests.support import manual, sandbox
from tests.support.builders import node
from tests.support.proxies import TcpProxy
from tests.support.world import eventually, execute


@pytest.fixture
async def bastion(tmp_path):
    """sshd, which lets root in. ssh finds its key by /etc/passwd, and not by HOME."""
    (keys := tmp_path / ".ssh").mkdir()
    await execute("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key := keys / "id_ed25519")
    public = key.with_suffix(".pub").read_text()
    (keys / "authorized_keys").write_text(public)
    (keys / "known_hosts").write_text(f"bastion {public}")
    users = f"root:*:0:0::{tmp_path}:/bin/sh\nsshd:*:100:100::/run/sshd:/bin/false\n"
    (passwd := tmp_path / "passwd").write_text(users)
    Path("/run/sshd").mkdir()
    await sandbox.cover("/etc/passwd", passwd)
    with Path("/run/hosts").open("a") as hosts:
        hosts.write(f"{sandbox.ADDRESS} bastion api.internal\n")
    flags = ["-De", "-f/dev/null", f"-h{key}", "-oStrictModes=no", "-oLogLevel=DEBUG1"]
    sshd = Process("sshd", [shutil.which("sshd"), *flags], tmp_path / "sshd.log")
    await eventually(lambda: "Server listening" in sshd.log.read_text())
    yield sshd
    sshd.kill()
    await execute("umount", "/etc/passwd")


async def test_a_forwarded_port_takes_the_place_of_a_socks_proxy(existing, bastion, tmp_path):
    await existing.add(node("behind", [16]))
    cluster, api = existing.cluster, TcpProxy(existing.cluster.api_port)
    api.host, api.port = sandbox.ADDRESS, 6443
    kubeconfig = shutil.copy(cluster.kubeconfig, tmp_path)
    socks = "socks5://127.0.0.1:1080"
    shell = manual.Shell(tmp_path, cluster.binaries, KUBECONFIG=kubeconfig, HTTPS_PROXY=socks)
    before = manual.Command(f"kubectl config set-cluster gpuslice-local --proxy-url={socks}")
    await shell.run(before)
    status, complaint = await shell.attempt("gpuslice status")
    assert (status, "`ssh -L`" in complaint) == (1, True), complaint

    async with api:
        # ssh stays behind, and would hold the pipes of its output open.
        await shell.run(manual.command("ssh *").plus("> ssh.log 2>&1"))
        for command in manual.commands("kubectl config *CLUSTER*"):
            await shell.run(command.replace("CLUSTER", "gpuslice-local"))
        await shell.run(manual.command("unset HTTPS_PROXY *"))
        assert "behind" in await shell.run(manual.Command("gpuslice status"))
    assert "target api.internal port 6443" in bastion.log.read_text()
