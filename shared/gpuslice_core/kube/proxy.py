"""Choosing the proxy for an API server. Messages leave its URL out: it may hold a password."""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies, proxy_bypass

from gpuslice_core.errors import Outage


def choose(server: str, proxy_url: str | None = None) -> str | None:
    """The kubeconfig's `proxy-url`, else the environment's proxy, else None."""
    if proxy_url:
        return _checked(proxy_url, "The kubeconfig's proxy-url")
    address = urlsplit(server)
    if not (url := getproxies().get(address.scheme)) or _exempt(address):
        return None
    return _checked(url if "://" in url else f"http://{url}", f"{address.scheme.upper()}_PROXY")


def _exempt(server: SplitResult) -> bool:
    """NO_PROXY may name a port, an IPv6 address without its brackets, or a network."""
    host = server.hostname or ""
    for entry in getproxies().get("no", "").split(","):
        with suppress(ValueError):
            if "/" in entry and ip_address(host) in ip_network(entry.strip(), strict=False):
                return True
    return bool(proxy_bypass(server.netloc) or proxy_bypass(host))


def _checked(url: str, source: str) -> str:
    if url.lower().startswith("socks"):
        raise Outage(
            f"{source} is a SOCKS proxy, which gpuslice cannot use. Replace it with an HTTP proxy. "
            "Or remove it, forward a port with `ssh -L`, and set the kubeconfig's server to that "
            "port and its tls-server-name to the API server's name."
        )
    with suppress(ValueError):
        parts = urlsplit(url)
        # Reading the port raises if it is no number, as when a password has a bare "/" in it.
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise Outage(f"{source} must look like http://HOST:PORT, with any password percent-encoded.")
