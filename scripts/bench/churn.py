"""Loads in which subscriptions and connections come and go.

Requests and their exact answers are built ahead, so Python spends a write and a read on a whole pipeline.
"""

import itertools
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..common.client import PATIENCE_SECONDS, encode
from ..common.servers import Server
from .harness import Bench, Figures, RunFailed, cpu_us
from .tls import TlsServer

DEPTH = 128
OTHERS = 10_000
OTHERS_PER_WRITE = 500
# Stands in a name for the number of the batch, so that no name is used twice.
SERIAL = b"########"
NATS_LOGIN = b'CONNECT {"verbose":false,"pedantic":false}\r\n'


@dataclass(frozen=True)
class Exchange:
    request: bytes
    answer: bytes

    def numbered(self, serial: int) -> "Exchange":
        digits = b"%0*d" % (len(SERIAL), serial)
        return Exchange(self.request.replace(SERIAL, digits), self.answer.replace(SERIAL, digits))

    def followed_by(self, more: bytes) -> "Exchange":
        return Exchange(self.request, self.answer + more)

    def over(self, connection: socket.socket) -> None:
        connection.sendall(self.request)
        received = b""
        while len(received) < len(self.answer) and (more := connection.recv(1 << 16)):
            # NATS asks now and then whether a client is alive, and is patient for minutes.
            received += more.replace(b"PING\r\n", b"")
        if received != self.answer:
            raise RunFailed(f"expected {self.answer[:80]!r}, got {received[:80]!r}")


def channels(bench: Bench, server: Server) -> Figures:
    return _subscriptions(bench, server, b"", b"app.%b.event")


def patterns(bench: Bench, server: Server) -> Figures:
    return _subscriptions(bench, server, b"p", b"app.%b.*")


def connections(bench: Bench, server: Server) -> Figures:
    """One client after another connects, subscribes, has that confirmed and closes."""
    subscribe = subscribing(server, b"", [b"app.0.event"], held=0)

    def visit(_: int) -> None:
        with connect(server) as connection:
            subscribe.over(connection)

    return repeat(bench, server, visit, operations=1)


def _subscriptions(bench: Bench, server: Server, kind: bytes, form: bytes) -> Figures:
    """A pipeline subscribes to new names, and the next one leaves them. An operation is one command."""
    names = [form % (SERIAL + b"%03d" % n) for n in range(DEPTH)]
    subscribe = subscribing(server, kind, names, held=0)
    unsubscribe = unsubscribing(server, kind, names)
    with connect(server) as bystander, connect(server) as connection:
        for held in range(0, OTHERS, OTHERS_PER_WRITE):
            others = [form % (b"%04d" % n) for n in range(held, held + OTHERS_PER_WRITE)]
            subscribing(server, kind, others, held).over(bystander)

        def come_and_go(serial: int) -> None:
            subscribe.numbered(serial).over(connection)
            unsubscribe.numbered(serial).over(connection)

        return repeat(bench, server, come_and_go, operations=2 * DEPTH)


def repeat(bench: Bench, server: Server, step: Callable[[int], None], operations: int) -> Figures:
    """Repeats a step of so many operations for the length of a run."""
    cpu_before = cpu_us(server)
    deadline = time.monotonic() + bench.seconds
    for steps in itertools.count(1):
        step(steps)
        if time.monotonic() >= deadline:
            break
    return {"cpu_us": (cpu_us(server) - cpu_before) / (steps * operations)}


def subscribing(server: Server, kind: bytes, names: Sequence[bytes], held: int) -> Exchange:
    if server.name == "nats":
        return _nats([b"SUB %b %d\r\n" % (name, number) for number, name in enumerate(names, held)])
    return _resp(kind + b"subscribe", names, range(held + 1, held + len(names) + 1))


def unsubscribing(server: Server, kind: bytes, names: Sequence[bytes]) -> Exchange:
    if server.name == "nats":
        return _nats([b"UNSUB %d\r\n" % number for number in range(len(names))])
    return _resp(kind + b"unsubscribe", names, range(len(names) - 1, -1, -1))


def _resp(command: bytes, names: Sequence[bytes], counts: Sequence[int]) -> Exchange:
    confirmation = b"*3\r\n$%d\r\n%b\r\n$%d\r\n%b\r\n:%d\r\n"
    answers = (confirmation % (len(command), command, len(name), name, count) for name, count in zip(names, counts))
    return Exchange(b"".join(encode(command.upper(), name) for name in names), b"".join(answers))


def _nats(commands: Sequence[bytes]) -> Exchange:
    """NATS confirms nothing, so a PING does."""
    return Exchange(b"".join(commands) + b"PING\r\n", b"PONG\r\n")


def connect(server: Server) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", server.port), PATIENCE_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    if isinstance(server, TlsServer):
        return server.client.wrap_socket(connection, server_hostname="localhost")
    if server.name == "nats":
        with connection.makefile("rb") as greeting:
            greeting.readline()
        connection.sendall(NATS_LOGIN)
    return connection
