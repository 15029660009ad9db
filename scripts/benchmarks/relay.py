"""aecast as a relay in front of Redis, against the same Redis serving the subscribers itself.

The relay shares Redis's core, so the pair gets no more hardware than Redis has alone.
"""

import time
from functools import partial

from .client import connect
from .harness import (
    Bench,
    Figures,
    RunFailed,
    duration,
    number,
    print_header,
    print_row,
    verdict,
)

DIRECT = "Redis alone"
AT_REDIS = "relay, publishers at Redis"
AT_RELAY = "relay, publishers at the relay"
UPSTREAM_TARGET = 50
SUM_TARGET = 2.5
LINK_SECONDS = 10


def run(bench: Bench) -> None:
    if bench.has("relay", "aecast", "redis"):
        _print_cpu(bench)
        _print_latency(bench)


def _print_cpu(bench: Bench) -> None:
    print_header(
        "CPU per publish with 1000 subscribers behind a relay",
        *("Set-up", "Redis", "Relay", "Redis uses less by", f"At least {UPSTREAM_TARGET}×"),
        *("Both use less by", f"At least {SUM_TARGET}×"),
    )
    results = _compare(bench, "--workload", "fanout-1000")
    for setup, figures in results.items():
        if setup == DIRECT:
            print_row(setup, duration(figures["redis_us"]), *[""] * 5)
            continue
        alone, redis, relay = results[DIRECT]["redis_us"], figures["redis_us"], figures["relay_us"]
        upstream_ratio, sum_ratio = alone / redis, alone / (redis + relay)
        print_row(
            *(setup, duration(redis), duration(relay)),
            *(f"{number(upstream_ratio)}×", verdict(upstream_ratio >= UPSTREAM_TARGET)),
            *(f"{number(sum_ratio)}×", verdict(sum_ratio >= SUM_TARGET)),
        )


def _print_latency(bench: Bench) -> None:
    print_header("Latency that a relay adds, with one message in flight", "Set-up", "p50", "Added", "p99", "Added")
    results = _compare(bench, "--workload", "round-trip", "--spin")
    for setup, figures in results.items():
        cells = []
        for key in ("latency_p50_us", "latency_p99_us"):
            cells += [duration(figures[key]), "" if setup == DIRECT else duration(figures[key] - results[DIRECT][key])]
        print_row(setup, *cells)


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
        with bench.start("aecast", "--upstream", f"redis://127.0.0.1:{redis.port}") as relay:
            _wait_for_link(relay.port)
            if setup == AT_REDIS:
                figures = bench.load(redis, *flags, "--subscriber-port", str(relay.port), also_time=relay)
                return figures | {"redis_us": figures["cpu_us"], "relay_us": figures["other_cpu_us"]}
            figures = bench.load(relay, *flags, also_time=redis)
            return figures | {"redis_us": figures["other_cpu_us"], "relay_us": figures["cpu_us"]}


def _wait_for_link(port: int) -> None:
    """A relay refuses publishes until it has reached its upstream."""
    deadline = time.monotonic() + LINK_SECONDS
    while True:
        try:
            with connect(port) as client:
                client.call(b"PUBLISH", b"probe", b"")
            return
        except RunFailed:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
