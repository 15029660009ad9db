"""Rows about memory: loads that would exhaust a server of 512 MiB, and what backlogs really take."""

import ssl
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import Enum
from functools import partial

from ..common import servers
from ..common.certificate import make_certificate
from ..common.client import Client, Unexpected, confirmation, encode
from .kit import KIB, MIB, Result, Row, Subject, Trial, mib

ADDRESS_SPACE = 512 * MIB
# Resident memory may grow by 1.5 times a bound and this much, as the manual says.
CONSTANT = 24 * MIB
# A client of a crowd may have to wait for all the others.
CROWD_PATIENCE_SECONDS = 120


class Setup(Enum):
    ALONE = "alone"
    TLS = "over TLS"
    RELAY = "at a relay"
    PASSTHROUGH = "with pass-through"


@dataclass(frozen=True)
class Site:
    """A running server. With TLS, the load connects by `tls` and the trial's own clients do not."""

    trial: Trial
    tls: ssl.SSLContext | None
    port: int

    def client(self, *, narrow: bool = False) -> Client:
        client = self.trial.client(narrow=narrow, port=self.port)
        client.socket.settimeout(CROWD_PATIENCE_SECONDS)
        if self.tls:
            client.socket = self.tls.wrap_socket(client.socket, server_hostname="localhost")
        return client

    def stalled_subscriber(self, channel: str) -> Client:
        client = self.client(narrow=True)
        client.subscribe(channel)
        return client


@contextmanager
def running(subject: Subject, setup: Setup, *flags: str, address_space: int | None = None) -> Iterator[Site]:
    with ExitStack() as stack:
        tls, tls_port = None, servers.free_port()
        if setup is Setup.TLS:
            certificate, key = make_certificate()
            tls = ssl.create_default_context(cafile=certificate)
            tls.set_ecdh_curve("X25519")
            flags += ("--tls-port", str(tls_port), "--tls-auth-clients", "no")
            flags += ("--tls-cert-file", str(certificate), "--tls-key-file", str(key))
        elif setup is not Setup.ALONE and subject.name == "aecast":
            upstream = stack.enter_context(servers.running("redis"))
            flags += ("--upstream", f"redis://127.0.0.1:{upstream.port}")
            flags += ("--upstream-passthrough", "yes" if setup is Setup.PASSTHROUGH else "no")
        trial = stack.enter_context(subject.start(*flags, address_space=address_space))
        yield Site(trial, tls, tls_port if tls else trial.server.port)


@contextmanager
def witnessed(site: Site) -> Iterator[None]:
    """For the length of the block, a well-behaved subscriber must get each message of a steady publisher."""
    subscriber, publisher, stop = site.client(), site.client(), threading.Event()
    subscriber.subscribe("witness")

    def watch() -> None:
        number, is_last = 0, False
        while not is_last:
            is_last = stop.wait(0.01)
            number += 1
            publisher.publish("witness", b"%d" % number)
            subscriber.expect(encode("message", "witness", str(number)))

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            yield
        finally:
            stop.set()
        watching.result()


def together(clients: list[Client], work: Callable[[Client], object]) -> int:
    """Has each client work on a thread of its own, and returns how many were refused or closed."""
    start = threading.Barrier(len(clients))

    def fails(client: Client) -> bool:
        start.wait()
        try:
            work(client)
        except (ConnectionError, ssl.SSLError, Unexpected):
            return True
        return False

    with ThreadPoolExecutor(len(clients)) as pool:
        return sum(pool.map(fails, clients))


def exchange(request: bytes, replies: bytes, client: Client) -> None:
    client.send(request)
    client.expect(replies)


def publish_in_rounds(site: Site, channels: list[str], payload: bytes, rounds: int) -> None:
    publisher, commands = site.client(), [("PUBLISH", channel, payload) for channel in channels]
    for _ in range(rounds):
        publisher.pipeline(commands)


# Each load returns how many of its clients were refused or closed.
def backlogs(site: Site) -> int:
    channels = [f"slow:{n}" for n in range(100)]
    for channel in channels:
        site.stalled_subscriber(channel)
    publish_in_rounds(site, channels, bytes(70_000), rounds=100)
    return sum(site.trial.admin.listeners(channel) == 0 for channel in channels)


def large_messages(site: Site) -> int:
    request = encode("PUBLISH", "large", bytes(8_000_000))
    return together([site.client() for _ in range(100)], partial(exchange, request, b":0\r\n"))


def huge_message(site: Site) -> int:
    return together([site.client()], lambda client: client.publish("huge", bytes(300_000_000)))


def transactions(site: Site) -> int:
    count = 7000
    request = encode("MULTI") + encode("PUBLISH", "queued", bytes(1000)) * count + encode("EXEC")
    replies = b"+OK\r\n" + b"+QUEUED\r\n" * count + b"*%d\r\n" % count + b":0\r\n" * count
    return together([site.client() for _ in range(100)], partial(exchange, request, replies))


def unfinished_transactions(site: Site) -> int:
    count = 7000
    request = encode("MULTI") + encode("PUBLISH", "queued", bytes(1000)) * count
    clients = [site.client() for _ in range(100)]
    together(clients, partial(exchange, request, b"+OK\r\n" + b"+QUEUED\r\n" * count))
    return together(clients, lambda client: client.call("PING"))


def subscriptions(site: Site) -> int:
    names = [f"NUMBER:{n}".ljust(100, ".") for n in range(1000)]
    request = encode("SUBSCRIBE", *names)
    replies = b"".join(confirmation("subscribe", name, n + 1) for n, name in enumerate(names))
    refused = 0
    for number in range(3000):
        client = site.client()
        client.send(request.replace(b"NUMBER", b"%06d" % number))
        if client.read(4) == b"-OOM":
            refused += 1
        else:
            client.read(len(replies) - 4)
    return refused


def everything(site: Site) -> int:
    """The subscriptions stay, and then the other loads come at once."""
    refused = subscriptions(site)
    with ThreadPoolExecutor() as pool:
        return refused + sum(pool.map(lambda load: load(site), [backlogs, large_messages, unfinished_transactions]))


def pipelines(site: Site) -> int:
    count = 2000
    request = encode("PUBLISH", "small", bytes(64)) * count
    clients = [site.client() for _ in range(1500)]
    return together(clients, partial(exchange, request, b":0\r\n" * count))


def survives(load: Callable[[Site], int], cuts: bool, subject: Subject) -> Result:
    """`cuts` says whether some clients have to be refused or closed, or none may be."""
    peaks, failures = [], []
    for setup in Setup if subject.name == "aecast" else [Setup.ALONE]:
        with running(subject, setup, address_space=ADDRESS_SPACE) as site:
            try:
                with witnessed(site):
                    failures.append(load(site))
            except (OSError, Unexpected) as error:
                time.sleep(0.2)
                fate = f"failed ({error})" if site.trial.process.poll() is None else "died"
                return Result(f"{fate} {setup.value}", met=False)
            peaks.append(site.trial.peak_growth())
    counts = " to ".join(map(str, sorted({min(failures), max(failures)})))
    return Result(f"{counts} refused or closed; peak {mib(max(peaks))}", all((n > 0) == cuts for n in failures))


def within(bound: int, site: Site) -> Result:
    peak, cut = site.trial.peak_growth(), site.trial.info("evicted_clients")
    return Result(f"{cut} cut; peak {mib(peak)}", peak <= 1.5 * bound + CONSTANT)


def mixed_readers(limit: int, subject: Subject) -> Result:
    payload, rounds = bytes(17_000), 350
    channels = [f"room:{n}" for n in range(96)]
    with running(subject, Setup.ALONE, "--maxmemory-clients", str(limit)) as site:
        readers = {channel: site.trial.subscriber(channel) for channel in channels[32:]}
        for channel in channels[:32]:
            site.stalled_subscriber(channel)
        for _ in range(rounds):
            publish_in_rounds(site, channels, payload, rounds=1)
            for channel, reader in readers.items():
                reader.expect(encode("message", channel, payload))
        return within(limit or 32 * rounds * len(payload), site)


def unread_values(subject: Subject) -> Result:
    limit = 64 * MIB
    with running(subject, Setup.PASSTHROUGH, "--maxmemory-clients", str(limit)) as site:
        site.client().call("SET", "value", bytes(600_000))
        clients = [site.client(narrow=True) for _ in range(2000)]
        for client in clients:
            client.send(encode("HELLO", "3") + encode("SUBSCRIBE", "news"))
            client.read_through(b"news\r\n:1\r\n")
        for client in clients:
            client.send(encode("GET", "value"))
        time.sleep(3)
        return within(limit, site)


def waiting_workers(subject: Subject) -> Result:
    request = encode("SET", "result", bytes(1_000_000)) + encode("BLPOP", "jobs", "0")
    with running(subject, Setup.PASSTHROUGH, address_space=ADDRESS_SPACE) as site:
        workers = [site.client() for _ in range(700)]
        closed = together(workers, partial(exchange, request, b"+OK\r\n"))
        time.sleep(2)
        kept = site.trial.growth()
    return Result(f"{closed} closed; {mib(kept)} stay", closed == 0 and kept <= CONSTANT)


def stalled_tls(subject: Subject) -> Result:
    limit = 16 * MIB
    with running(subject, Setup.TLS, "--maxmemory-clients", str(limit)) as site:
        for _ in range(2000):
            site.stalled_subscriber("news")
        publish_in_rounds(site, ["news"], bytes(16 * KIB), rounds=40)
        time.sleep(1)
        return within(limit, site)


def limited(name: str, situation: str, load: Callable[[Site], int], *, cuts: bool) -> Row:
    target = "it runs on, a subscriber loses nothing, and " + ("some are refused" if cuts else "none is refused")
    return Row(f"memory-{name}", f"In 512 MiB: {situation}", target, partial(survives, load, cuts))


WITHIN = "a peak of 1.5 times the bound, and 24 MiB"
ROWS = [
    limited("backlogs", "100 subscribers, of a channel each, fall 7 MB behind", backlogs, cuts=True),
    limited("large", "100 clients each publish 8 MB at once", large_messages, cuts=False),
    limited("huge", "one client publishes 300 MB", huge_message, cuts=True),
    limited("transactions", "100 clients each send a transaction of 7 MB at once", transactions, cuts=False),
    limited("unfinished", "the same, and they never send EXEC", unfinished_transactions, cuts=True),
    limited("subscriptions", "3000 clients each subscribe to 1000 names of 100 bytes", subscriptions, cuts=True),
    limited("everything", "subscriptions, backlogs, large messages and transactions together", everything, cuts=True),
    limited("pipelines", "1500 clients each pipeline 2000 small publishes", pipelines, cuts=False),
    Row(
        "memory-mixed",
        "32 of 96 subscribers, of a channel each, stall behind 190 MB of 17 KB messages",
        WITHIN,
        partial(mixed_readers, 0),
    ),
    Row("memory-mixed-limit", "The same under `maxmemory-clients 128mb`", WITHIN, partial(mixed_readers, 128 * MIB)),
    Row(
        "memory-values",
        "`maxmemory-clients 64mb`, pass-through: 2000 subscribers GET 600 KB and do not read",
        WITHIN,
        unread_values,
    ),
    Row(
        "memory-workers",
        "In 512 MiB, pass-through: 700 workers each SET 1 MB at once, and then wait in BLPOP",
        "none is closed, and under 24 MiB stay",
        waiting_workers,
    ),
    Row("memory-tls", "`maxmemory-clients 16mb`: 2000 TLS subscribers stall", WITHIN, stalled_tls),
]
