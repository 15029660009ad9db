"""GET and SET through a relay with `upstream-passthrough`, against the same Redis alone.

The relay shares Redis's core, so the pair gets no more hardware than Redis has alone.
"""

import csv
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from ..common import servers
from .harness import Bench, Figures, cpu_us, duration, number, print_header, print_row, round_trips

COMMANDS = {"GET": b"GET key\r\n", "SET": b"SET key xxx\r\n"}
# Pipeline depth, and requests for each second of a run.
RUNS = ((1, 80_000), (16, 600_000), (128, 1_200_000))
DIRECT, RELAYED = "Redis alone", "relay"


def run(bench: Bench) -> None:
    if bench.has("passthrough", "aecast", "redis"):
        _print_cpu(bench)
        _print_latency(bench)


def _print_cpu(bench: Bench) -> None:
    print_header(
        "CPU per passed command, from 50 clients",
        "Command",
        "Pipeline",
        "Redis",
        "Relay",
        "Relay ÷ Redis",
        "Requests a second",
    )
    for command in COMMANDS:
        for pipeline, requests in RUNS:
            measure = partial(_measure_cpu, bench, command, pipeline, max(1, round(requests * bench.seconds)))
            for figures in bench.medians("passthrough", {RELAYED: measure}).values():
                bench.at_most(f"passthrough, {command} x {pipeline}, CPU against Redis's", figures["ratio"], 1)
                print_row(
                    *(command, str(pipeline), duration(figures["redis_us"]), duration(figures["relay_us"])),
                    *(number(figures["ratio"]), number(figures["rps"])),
                )


def _print_latency(bench: Bench) -> None:
    print_header(
        "Latency that pass-through adds, with one request in flight", "Command", "p50", "Added", "p99", "Added"
    )
    for command, request in COMMANDS.items():
        contestants = {setup: partial(_measure_latency, bench, setup, request) for setup in (DIRECT, RELAYED)}
        results = bench.medians("passthrough", contestants)
        if len(results) == len(contestants):
            relayed, direct = results[RELAYED], results[DIRECT]
            print_row(
                command, *(duration(each) for key in relayed for each in (relayed[key], relayed[key] - direct[key]))
            )


@contextmanager
def _pair(bench: Bench) -> Iterator[dict[str, servers.Server]]:
    with bench.start("redis") as redis:
        flags = ("--upstream", f"redis://127.0.0.1:{redis.port}", "--upstream-passthrough", "yes")
        with bench.start("aecast", *flags) as relay:
            # GET then finds a value, and the relay has its link.
            tool = servers.find("redis", "redis-cli")
            bench.execute(tool, "-e", "-p", str(relay.port), "MSET", "key", "xxx", "key:__rand_int__", "xxx")
            yield {DIRECT: redis, RELAYED: relay}


def _measure_cpu(bench: Bench, command: str, pipeline: int, requests: int) -> Figures:
    with _pair(bench) as pair:
        before = {name: cpu_us(server) for name, server in pair.items()}
        flags = ("-p", str(pair[RELAYED].port), "--csv", "-t", command, "-P", str(pipeline), "-n", str(requests))
        printed = bench.execute(servers.find("redis", "redis-benchmark"), *flags)
        used = {name: (cpu_us(server) - before[name]) / requests for name, server in pair.items()}
    (row,) = csv.DictReader(printed.splitlines())
    ratio = used[RELAYED] / used[DIRECT]
    return {"redis_us": used[DIRECT], "relay_us": used[RELAYED], "ratio": ratio, "rps": float(row["rps"])}


def _measure_latency(bench: Bench, setup: str, request: bytes) -> Figures:
    with _pair(bench) as pair, socket.create_connection(("127.0.0.1", pair[setup].port)) as connection:
        return round_trips(bench, connection, request, [b"+OK\r\n", b"$3\r\nxxx\r\n"])
