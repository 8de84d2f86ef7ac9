"""The flags of the control plane's programs. Everything listens on loopback."""

from pathlib import Path

from gpuslice.local.pki import Pki


def etcd(data: Path, port: int, peer_port: int) -> list[str]:
    client, peer = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{peer_port}"
    return [
        f"--data-dir={data}",
        f"--listen-client-urls={client}",
        f"--advertise-client-urls={client}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
        "--unsafe-no-fsync",  # The data lives no longer than the cluster.
    ]


def api_server(pki: Pki, port: int, etcd_port: int) -> list[str]:
    return [
        f"--etcd-servers=http://127.0.0.1:{etcd_port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",  # It would refuse a loopback address.
        f"--tls-cert-file={pki.certificate}",
        f"--tls-private-key-file={pki.key}",
        f"--token-auth-file={pki.tokens}",
        "--authorization-mode=Node,RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={pki.account_key}",
        f"--service-account-signing-key-file={pki.account_key}",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--allow-privileged",
        # Simulated nodes are born Ready. Taking this taint off again would double the writes.
        "--disable-admission-plugins=TaintNodesByCondition",
    ]


def _controller(kubeconfig: Path) -> list[str]:
    return [
        f"--kubeconfig={kubeconfig}",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=200",
        "--kube-api-burst=400",
    ]


def controller_manager(pki: Pki, kubeconfig: Path, data: Path) -> list[str]:
    return [
        *_controller(kubeconfig),
        f"--service-account-private-key-file={pki.account_key}",
        f"--root-ca-file={pki.certificate}",
        f"--flex-volume-plugin-dir={data / 'volume-plugins'}",  # It creates this folder.
        # Thousands of simulated nodes cannot afford a heartbeat every ten seconds.
        "--node-monitor-grace-period=1h",
        "--node-startup-grace-period=1h",
    ]


def scheduler(kubeconfig: Path) -> list[str]:
    return _controller(kubeconfig)


def redis(data: Path, port: int) -> list[str]:
    return ["--bind", "127.0.0.1", "--port", str(port), "--dir", str(data), "--save", ""]
