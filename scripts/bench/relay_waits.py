"""How long a relay's bulk work takes, and how long it keeps a bystander waiting."""

import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from ..common.client import Client, Command, connect, expect
from .harness import Bench, Figures, duration, print_header, print_row
from .relay import relay_to

ONE_WAY_SECONDS = 0.001
HELD_CHANNELS = 500_000
TARGET_US = 1_000_000
WAIT_TARGET_US = 500_000


def run(bench: Bench) -> None:
    if not bench.has("relay-waits", "aecast", "redis"):
        return
    names = [b"name-%d" % n for n in range(3000)]
    contestants = {
        "2000 pipelined SUBSCRIBEs of one name": partial(_subscribe, bench, 1, [[name] for name in names[:2000]]),
        "One SUBSCRIBE of 3000 names, through two relays": partial(_subscribe, bench, 2, [names]),
        f"The clean-up after a lost link that held {HELD_CHANNELS:,} channels": partial(_lose_link, bench),
    }
    print_header("Bulk work at a relay that is 2 ms from Redis", "Work", "It takes", "A bystander's longest wait")
    for name, figures in bench.medians("relay-waits", contestants, most_rounds=3).items():
        if "SUBSCRIBE" in name:
            bench.at_most(f"{name}, µs", figures["took_us"], TARGET_US)
        bench.at_most(f"{name}, the longest wait in µs", figures["wait_us"], WAIT_TARGET_US)
        print_row(name, duration(figures["took_us"]), duration(figures["wait_us"]))


def _subscribe(bench: Bench, relays: int, requests: list[list[bytes]]) -> Figures:
    with ExitStack() as stack:
        redis = stack.enter_context(bench.start("redis"))
        port = stack.enter_context(_proxy(redis.port)).port
        for _ in range(relays):
            port = stack.enter_context(relay_to(bench, port)).port
        subscriber, bystander = stack.enter_context(connect(port)), stack.enter_context(connect(port))
        names = sum(map(len, requests))

        def work() -> None:
            expect(subscriber.exchange([(b"SUBSCRIBE", *request) for request in requests], names), names, "channels")

        return _time_beside(work, bystander, (b"PUBLISH", b"other", b""))


def _lose_link(bench: Bench) -> Figures:
    with (
        bench.start("redis") as redis,
        _proxy(redis.port) as proxy,
        relay_to(bench, proxy.port) as relay,
        connect(relay.port) as subscriber,
        connect(relay.port) as bystander,
        connect(relay.port) as observer,
    ):
        names = [b"name-%d" % n for n in range(HELD_CHANNELS)]
        expect(subscriber.exchange([(b"SUBSCRIBE", *names)], len(names)), len(names), "channels")

        def work() -> None:
            proxy.cut()
            # Subscriptions go oldest first.
            # NUMSUB would wait for the link to come back.
            while int(observer.call("PUBSUB", "STATS", names[-1]).split()[1]) > 0:
                time.sleep(0.01)

        return _time_beside(work, bystander, (b"PUBSUB", b"NUMPAT"))


def _time_beside(work: Callable[[], None], bystander: Client, probe: Command) -> Figures:
    """Does `work` while the bystander sends one `probe` after another."""

    def timed(action: Callable[[], object]) -> float:
        start = time.perf_counter()
        action()
        return (time.perf_counter() - start) * 1e6

    with ThreadPoolExecutor(1) as pool:
        took = pool.submit(timed, work)
        waits: list[float] = []
        while not waits or not took.done():
            waits.append(timed(partial(bystander.call, *probe)))
        return {"took_us": took.result(), "wait_us": max(waits)}


class Proxy:
    """Carries one connection, and holds each read back for ONE_WAY_SECONDS."""

    def __init__(self, listener: socket.socket) -> None:
        self.port: int = listener.getsockname()[1]
        self.listener = listener
        self.ends: list[socket.socket] = []

    def serve(self, pool: ThreadPoolExecutor, port: int) -> None:
        near, _ = self.listener.accept()
        far = socket.create_connection(("127.0.0.1", port))
        self.ends = [near, far]
        pool.submit(_carry, far, near)
        _carry(near, far)

    def cut(self) -> None:
        """Only the relay's side, so that Redis's own clean-up does not take the core that they share."""
        self.ends[0].shutdown(socket.SHUT_RDWR)


@contextmanager
def _proxy(port: int) -> Iterator[Proxy]:
    with ThreadPoolExecutor(2) as pool:
        proxy = Proxy(socket.create_server(("127.0.0.1", 0)))
        pool.submit(proxy.serve, pool, port)
        try:
            yield proxy
        finally:
            for end in [proxy.listener, *proxy.ends]:
                with end, suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)


def _carry(source: socket.socket, sink: socket.socket) -> None:
    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    while data := source.recv(1 << 20):
        time.sleep(ONE_WAY_SECONDS)
        sink.sendall(data)
