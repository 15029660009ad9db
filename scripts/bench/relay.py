"""aecast as a relay in front of Redis, against the same Redis serving the subscribers itself.

The relay shares Redis's core, so the pair gets no more hardware than Redis has alone.
"""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from ..common.client import Unexpected, connect, expect
from ..common.servers import Server
from .harness import Bench, Figures, cpu_us, duration, number, print_header, print_row, round_trips

DIRECT = "Redis alone"
AT_REDIS = "relay, publishers at Redis"
AT_RELAY = "relay, publishers at the relay"
PING_AT_REDIS = "of a subscriber, at Redis"
UNFENCED = "of a client with no subscription, at a relay"
FENCED = "of a subscriber, at a relay"
UPSTREAM_TARGET = 50
SUM_TARGET = 2.5
PIPELINED_TARGET = 2
FOLDED_TARGET_US = 20
LINK_SECONDS = 10

PATTERNS = [b"app.%d.*" % n for n in range(5000)]
# The channel that is published on, and the relay's `upstream-max-patterns`.
PATTERN_CASES = {
    "exact patterns, a message that one of them wants": (b"app.17.x", 0),
    "folded, a message that one of them wants": (b"app.17.x", 16),
    "folded, a message that only a cover matches": (b"app.17x", 16),
    "folded, a message that no cover matches": (b"other", 16),
}


def run(bench: Bench) -> None:
    if bench.has("relay", "aecast", "redis"):
        _print_pipelined(bench)
        _print_fan_out(bench)
        _print_patterns(bench)
        _print_latency(bench)
        _print_fence(bench)


def _print_pipelined(bench: Bench) -> None:
    title = "CPU per pipelined publish with one subscriber behind a relay"
    print_header(title, "Set-up", "Redis", "Relay", "The relay uses less than Redis alone by")
    results = _compare(bench, "--workload", "pipelined")
    for setup, figures in results.items():
        if setup == DIRECT:
            print_row(setup, duration(figures["redis_us"]), "", "")
            continue
        ratio = results[DIRECT]["redis_us"] / figures["relay_us"]
        bench.at_least(f"{setup}, pipelined", ratio, PIPELINED_TARGET)
        print_row(setup, duration(figures["redis_us"]), duration(figures["relay_us"]), f"{number(ratio)}×")


def _print_fan_out(bench: Bench) -> None:
    title = "CPU per publish with 1000 subscribers behind a relay"
    print_header(title, "Set-up", "Redis", "Relay", "Redis uses less by", "Both use less by")
    results = _compare(bench, "--workload", "fanout-1000")
    for setup, figures in results.items():
        if setup == DIRECT:
            print_row(setup, duration(figures["redis_us"]), "", "", "")
            continue
        alone, redis, relay = results[DIRECT]["redis_us"], figures["redis_us"], figures["relay_us"]
        upstream_ratio, sum_ratio = alone / redis, alone / (redis + relay)
        bench.at_least(f"{setup}, Redis's saving", upstream_ratio, UPSTREAM_TARGET)
        bench.at_least(f"{setup}, the pair's saving", sum_ratio, SUM_TARGET)
        print_row(setup, duration(redis), duration(relay), f"{number(upstream_ratio)}×", f"{number(sum_ratio)}×")


def _print_patterns(bench: Bench) -> None:
    print_header(
        f"CPU per publish at Redis, with {len(PATTERNS)} patterns `app.N.*` at a relay", "Case", "Redis", "Relay"
    )
    contestants = {name: partial(_time_patterns, bench, *case) for name, case in PATTERN_CASES.items()}
    for name, figures in bench.medians("relay patterns", contestants, most_rounds=3).items():
        if name.startswith("folded"):
            bench.at_most(f"{name}, Redis's µs", figures["redis_us"], FOLDED_TARGET_US)
        print_row(name, duration(figures["redis_us"]), duration(figures["relay_us"]))


def _time_patterns(bench: Bench, channel: bytes, most: int) -> Figures:
    """Few enough publishes for the subscriber's socket to hold them, since it does not read."""
    publishes = [(b"PUBLISH", channel, b"x" * 64)] * (20_000 if most else 1000)
    with (
        bench.start("redis") as redis,
        relay_to(bench, redis.port, "--upstream-max-patterns", str(most)) as relay,
        connect(relay.port) as subscriber,
        connect(relay.port) as latecomer,
        connect(redis.port) as publisher,
    ):
        expect(subscriber.pipeline([(b"PSUBSCRIBE", pattern) for pattern in PATTERNS]), len(PATTERNS), "patterns")
        redis_before, relay_before = cpu_us(redis), cpu_us(relay)
        expect(publisher.pipeline(publishes), int(channel != b"other"), "copies of a message")
        # Its answer comes down the link behind all of those messages.
        latecomer.publish(b"other", b"")
        return {
            "redis_us": (cpu_us(redis) - redis_before) / len(publishes),
            "relay_us": (cpu_us(relay) - relay_before) / len(publishes),
        }


def _print_latency(bench: Bench) -> None:
    print_header("Latency that a relay adds, with one message in flight", "Set-up", "p50", "Added", "p99", "Added")
    results = _compare(bench, "--workload", "round-trip", "--spin")
    for setup, figures in results.items():
        cells = []
        for key in ("latency_p50_us", "latency_p99_us"):
            cells += [duration(figures[key]), "" if setup == DIRECT else duration(figures[key] - results[DIRECT][key])]
        print_row(setup, *cells)


def _print_fence(bench: Bench) -> None:
    print_header("What a fence adds to a PING, with one in flight", "PING", "p50", "p99")
    contestants = {who: partial(_measure_ping, bench, who) for who in (PING_AT_REDIS, UNFENCED, FENCED)}
    for who, figures in bench.medians("relay", contestants).items():
        print_row(who, duration(figures["p50"]), duration(figures["p99"]))


def _measure_ping(bench: Bench, who: str) -> Figures:
    with bench.start("redis") as redis, relay_to(bench, redis.port) as relay:
        server = redis if who == PING_AT_REDIS else relay
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            if who != UNFENCED:
                connection.sendall(b"SUBSCRIBE news\r\n")
                connection.recv(256)
            return round_trips(bench, connection, b"PING\r\n", [b"+PONG\r\n", b"*2\r\n$4\r\npong\r\n$0\r\n\r\n"])


def _compare(bench: Bench, *flags: str) -> dict[str, Figures]:
    """Nothing, if there is no direct run to compare with."""
    contestants = {setup: partial(_measure, bench, setup, *flags) for setup in (DIRECT, AT_REDIS, AT_RELAY)}
    results = bench.medians("relay", contestants)
    return results if DIRECT in results else {}


def _measure(bench: Bench, setup: str, *flags: str) -> Figures:
    with bench.start("redis") as redis:
        if setup == DIRECT:
            figures = bench.load(redis, *flags)
            return figures | {"redis_us": figures["cpu_us"]}
        with relay_to(bench, redis.port) as relay:
            if setup == AT_REDIS:
                figures = bench.load(redis, *flags, "--subscriber-port", str(relay.port), also_time=relay)
                return figures | {"redis_us": figures["cpu_us"], "relay_us": figures["other_cpu_us"]}
            figures = bench.load(relay, *flags, also_time=redis)
            return figures | {"redis_us": figures["other_cpu_us"], "relay_us": figures["cpu_us"]}


@contextmanager
def relay_to(bench: Bench, port: int, *flags: str, name: str = "aecast") -> Iterator[Server]:
    with bench.start(name, "--upstream", f"redis://127.0.0.1:{port}", *flags) as relay:
        _wait_for_link(relay.port)
        yield relay


def _wait_for_link(port: int) -> None:
    """A relay refuses publishes until it has reached its upstream."""
    deadline = time.monotonic() + LINK_SECONDS
    while True:
        try:
            with connect(port) as client:
                client.publish(b"probe", b"")
            return
        except (Unexpected, ConnectionError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
