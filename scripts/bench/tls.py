"""Runs a server with TLS, under an RSA-2048 certificate that signs itself. Clients show none."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..common import servers
from ..common.certificate import make_certificate
from .harness import Bench

PEERS = ("redis", "valkey")
# What most clients offer first. Some systems set a much slower group, which servers are not equally quick to accept.
USUAL_GROUP = "X25519"


@dataclass(frozen=True)
class TlsServer(servers.Server):
    """Its `port` is the one for TLS, and `client` trusts its certificate."""

    certificate: Path
    client: ssl.SSLContext


@contextmanager
def running(bench: Bench, name: str, *flags: str, group: str | None = USUAL_GROUP) -> Iterator[TlsServer]:
    """`group` is the only key exchange that the client offers. Without one, the system's OpenSSL decides."""
    certificate, key = make_certificate()
    port = servers.free_port()
    client = ssl.create_default_context(cafile=certificate)
    if group:
        client.set_ecdh_curve(group)
    files = ["--tls-cert-file", str(certificate), "--tls-key-file", str(key)]
    with bench.start(name, "--tls-port", str(port), *files, "--tls-auth-clients", "no", *flags) as plain:
        yield TlsServer(name, port, plain.process, plain.folder, plain.log, certificate, client)
