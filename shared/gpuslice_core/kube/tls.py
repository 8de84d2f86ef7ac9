"""Trusting the API servers that kubectl trusts, whatever the version of Python."""

import ssl

from gpuslice_core.errors import Outage
from gpuslice_core.kube.library import Configuration


def context(configuration: Configuration) -> ssl.SSLContext:
    try:
        tls = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
        if configuration.cert_file:
            tls.load_cert_chain(configuration.cert_file, configuration.key_file)
    except OSError as error:
        raise Outage(f"Cannot use the kubeconfig's certificates: {error}") from None
    # Python 3.13 is strict by default, and so demands extensions that older clusters' CAs lack.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # A kubeconfig's CA may be an intermediate one, without its root.
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    tls.hostname_checks_common_name = False  # kubectl reads only the alternative names.
    if not configuration.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls
