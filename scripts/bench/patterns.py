"""How aecast's pattern index scales, and how long its worst globs take."""

import random
import time
from collections.abc import Sequence
from functools import partial

from ..common.client import Client, Command, connect, expect
from ..common.servers import Server
from .harness import (
    Bench,
    Figures,
    cpu_us,
    duration,
    number,
    print_header,
    print_row,
)

KINDS = {"prefix": "app.{}.*", "suffix": "*.{}.event", "inner": "*.{}.*"}
FEW, MANY = 1_000, 100_000
COMMANDS_TIMED = 10_000
COMMAND_TARGET_US = 10
GROWTH_TARGET = 3

CHANNEL = b"a" * 30_000
GLOB_TARGET_US = 50_000
# Most fail only at their last byte, wherever they are tried. The number is how many times the glob matches.
GLOBS = (
    ("500 stars, no match", b"*a" * 499 + b"*b", 0),
    ("500 stars, no match before the last", b"*a" * 498 + b"*b*", 0),
    ("500 stars, a match", b"*a" * 500, 1),
    ("a 10,000-byte class after a star", b"*[" + b"bc" * 5_000 + b"]", 0),
    ("a 10,000-byte class between stars", b"*[" + b"bc" * 5_000 + b"]*", 0),
    ("a 10,000-byte literal after a star", b"*" + b"a" * 9_999 + b"b", 0),
    ("a 10,000-byte literal between stars", b"*" + b"a" * 9_999 + b"b*", 0),
    ("10,000 bytes of `a?` between stars", b"*" + b"a?" * 4_999 + b"ab*", 0),
)


def run_scaling(bench: Bench) -> None:
    if not bench.has("pattern-scaling", "aecast"):
        return
    print_header(
        f"aecast's CPU with {MANY:,} patterns",
        *("Patterns", "PSUBSCRIBE", "PUNSUBSCRIBE"),
        *(f"Publish at {FEW:,}", f"Publish at {MANY:,}", "Growth"),
    )
    for kind, form in KINDS.items():
        contestants = {
            "commands": partial(_time_commands, bench, form),
            "few": partial(_time_publishes, bench, kind, FEW),
            "many": partial(_time_publishes, bench, kind, MANY),
        }
        results = bench.medians(f"pattern-scaling {kind}", contestants, most_rounds=3)
        if len(results) < len(contestants):
            print_row(f"`{form.format('N')}`", "failed")
            continue
        commands, few, many = results["commands"].values(), results["few"]["cpu_us"], results["many"]["cpu_us"]
        bench.at_most(f"pattern-scaling {kind}, µs a command", max(commands), COMMAND_TARGET_US)
        bench.at_most(f"pattern-scaling {kind}, growth", many / few, GROWTH_TARGET)
        print_row(
            *(f"`{form.format('N')}`", *map(duration, commands)),
            *(duration(few), duration(many), f"{number(many / few)}×"),
        )


def _time_publishes(bench: Bench, kind: str, patterns: int) -> Figures:
    with bench.start("aecast") as server:
        return bench.load(server, "--workload", f"patterns-{kind}", "--channels", str(patterns))


def _time_commands(bench: Bench, form: str) -> Figures:
    """One pattern a command, in random order, pipelined so that the system calls do not count for much."""
    patterns = [form.format(n).encode() for n in range(MANY + COMMANDS_TIMED)]
    chance = random.Random(1)
    chance.shuffle(patterns)
    add = [(b"PSUBSCRIBE", pattern) for pattern in patterns]
    remove = [(b"PUNSUBSCRIBE", pattern) for pattern in chance.sample(patterns, COMMANDS_TIMED)]
    with bench.start("aecast") as server, connect(server.port) as client:
        client.pipeline(add[:MANY])
        return {
            "psubscribe": _cpu_us_per_command(server, client, add[MANY:], len(patterns)),
            "punsubscribe": _cpu_us_per_command(server, client, remove, MANY),
        }


def _cpu_us_per_command(server: Server, client: Client, commands: Sequence[Command], patterns_after: int) -> float:
    before = cpu_us(server)
    expect(client.pipeline(commands), patterns_after, "patterns")
    return (cpu_us(server) - before) / len(commands)


def run_globs(bench: Bench) -> None:
    if not bench.has("globs", "aecast"):
        return
    title = f"One PUBLISH on a channel of {len(CHANNEL):,} bytes, on aecast"
    print_header(title, "Pattern", "Until the reply")
    results = bench.medians("globs", {name: partial(_time_glob, bench, glob, hits) for name, glob, hits in GLOBS})
    for name, figures in results.items():
        bench.at_most(f"globs, µs for {name}", figures["us"], GLOB_TARGET_US)
        print_row(name, duration(figures["us"]))


def _time_glob(bench: Bench, glob: bytes, receivers: int) -> Figures:
    with bench.start("aecast") as server, connect(server.port) as subscriber, connect(server.port) as publisher:
        subscriber.call(b"PSUBSCRIBE", glob)
        started = time.perf_counter()
        expect(publisher.publish(CHANNEL, b"hello"), receivers, "receivers")
        return {"us": (time.perf_counter() - started) * 1e6}
