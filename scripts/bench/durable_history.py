"""What history costs when it has to last: in Redis behind a relay, and in `history-file`."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from ..common.client import connect, encode, expect
from .harness import Bench, Figures, RunFailed, duration, number, print_header, print_row
from .relay import relay_to

CHANNEL = b"app.0.event"
PAYLOAD = b"x" * 64
STORE = ("--history-store", "upstream", "--history")
KEEPS = (*STORE, "* 10000 600")
PLAIN, NO_RULE, KEPT, SPREAD = "no history", "a channel with no rule", "kept", "kept, on 100,000 channels"
# The relay's flags, and the workload.
PUBLISHES = {
    PLAIN: ((), "pipelined"),
    NO_RULE: ((*STORE, "other.* 10000 600"), "pipelined"),
    KEPT: (KEEPS, "pipelined"),
    SPREAD: (KEEPS, "channels"),
}
KEPT_TARGET_US = 6
KEPT_TARGET_RATIO = 10
NO_RULE_TARGET_RATIO = 1.1
DELAY_TARGET_RATIO = 2
FILE_TARGET_US = 1e6
FILE_BYTES = 64 << 20


def run(bench: Bench) -> None:
    if bench.has("durable-history", "aecast", "redis"):
        _print_publishes(bench)
        _print_delays(bench)
        _print_file(bench)


def _print_publishes(bench: Bench) -> None:
    print_header("`history-store upstream`: CPU per pipelined publish at a relay", "Publish", "Redis", "Relay")
    contestants = {name: partial(_publish, bench, *case) for name, case in PUBLISHES.items()}
    results = bench.medians("kept publishes", contestants)
    for name, figures in results.items():
        print_row(name, duration(figures["other_cpu_us"]), duration(figures["cpu_us"]))
    if {PLAIN, NO_RULE, KEPT} <= results.keys():
        plain = results[PLAIN]["other_cpu_us"]
        bench.at_most("kept, Redis's µs", results[KEPT]["other_cpu_us"], max(KEPT_TARGET_US, KEPT_TARGET_RATIO * plain))
        bench.at_most("no rule, Redis's ratio", results[NO_RULE]["other_cpu_us"] / plain, NO_RULE_TARGET_RATIO)


def _publish(bench: Bench, flags: tuple[str, ...], workload: str) -> Figures:
    with bench.start("redis") as redis, relay_to(bench, redis.port, *flags) as relay:
        return bench.load(relay, "--workload", workload, also_time=redis)


def _print_delays(bench: Bench) -> None:
    print_header("From a publish at a relay to a subscriber there, with one in flight", "Subscriber", "p50")
    cases = {"plain, with no history": ((), CHANNEL), "`__since__`": (KEEPS, b"__since__:$:" + CHANNEL)}
    results = bench.medians("reader's delay", {name: partial(_delay, bench, *case) for name, case in cases.items()})
    for name, figures in results.items():
        print_row(name, duration(figures["delay_us"]))
    if len(results) == len(cases):
        usual, reader = (results[name]["delay_us"] for name in cases)
        bench.at_most("a reader's delay over the usual one", reader / usual, DELAY_TARGET_RATIO)


def _delay(bench: Bench, flags: tuple[str, ...], name: bytes) -> Figures:
    request = encode(b"PUBLISH", CHANNEL, PAYLOAD)
    delays = []
    with (
        bench.start("redis") as redis,
        relay_to(bench, redis.port, *flags) as relay,
        connect(relay.port) as publisher,
        connect(relay.port) as subscriber,
    ):
        subscriber.subscribe(name.decode())
        end = time.perf_counter() + bench.seconds
        while (start := time.perf_counter()) < end:
            publisher.send(request)
            subscriber.read_through(PAYLOAD + b"\r\n")
            delays.append(time.perf_counter() - start)
            publisher.expect(b":1\r\n")
    return {"delay_us": statistics.median(delays) * 1e6}


def _print_file(bench: Bench) -> None:
    print_header("`history-file`: 64 MiB of history", "Messages of", "File", "Shutdown", "Start")
    contestants = {f"{length:,} bytes": partial(_restart, bench, length) for length in (16, 1000)}
    for name, figures in bench.medians("history-file", contestants, most_rounds=3).items():
        bench.at_most(f"history-file, {name}, µs", max(figures["stop_us"], figures["start_us"]), FILE_TARGET_US)
        print_row(name, f"{number(figures['mib'])} MiB", duration(figures["stop_us"]), duration(figures["start_us"]))


def _restart(bench: Bench, length: int) -> Figures:
    """Times the whole process, from the signal to its exit and from its start to its first answer."""
    batch = [(b"PUBLISH", b"app.%d" % n, b"x" * length) for n in range(500)]
    requests = b"".join(encode(*publish) for publish in batch)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "history")
        flags = ("--history", "* 1000000 600", "--history-memory", str(FILE_BYTES), "--history-file", str(file))
        with bench.start("aecast", *flags) as server, connect(server.port) as client:
            while b"history_messages_evicted:0\r" in client.call("INFO", "stats"):
                client.send(requests)
                client.expect(b":0\r\n" * len(batch))
            kept = client.call("PUBSUB", "HISTORY", "app.0")
            start = time.perf_counter()
            server.process.terminate()
            expect(server.process.wait(), 0, "the exit status")
            stop_us = (time.perf_counter() - start) * 1e6
        mib = file.stat().st_size / 2**20
        start = time.perf_counter()
        with bench.start("aecast", *flags) as server, connect(server.port) as client:
            start_us = (time.perf_counter() - start) * 1e6
            if client.call("PUBSUB", "HISTORY", "app.0") != kept:
                raise RunFailed("the history has changed over the restart")
    return {"mib": mib, "stop_us": stop_us, "start_us": start_us}
