"""Runs contestants in turns, takes medians and prints tables."""

import ctypes
import json
import platform
import re
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from ..common import servers
from ..common.client import Unexpected

TITLES = {"aecast": "aecast", "baseline": "baseline", "redis": "Redis", "valkey": "Valkey", "nats": "NATS"}
# How long a program may take beyond the length of its run.
GRACE_SECONDS = 120
ROUND_TRIPS_PER_SECOND = 15_000

Figures = dict[str, float]

# Every table that has been printed, as its lines.
printed_tables: list[list[str]] = []


class RunFailed(Exception):
    """A run gave no figures that can be trusted."""


@dataclass
class Bench:
    """The settings of one `make bench`, and what has failed in it."""

    entrants: list[str]
    rounds: int
    seconds: float
    server_cpu: int
    load_cpu: int
    # Another build of aecast-server, which takes part under the name "baseline".
    baseline: Path | None = None
    # Whether the rows that have a floor are also run on it.
    with_floor: bool = False
    failures: list[str] = field(default_factory=list)
    misses: list[str] = field(default_factory=list)

    def describe(self) -> str:
        versions = ", ".join(f"{TITLES[name]} {_version(self.program(name))}" for name in self.entrants)
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        return (
            f"{versions}; {model[1] if model else platform.machine()}, Linux {platform.release()}.\n"
            f"Server on core {self.server_cpu}, load on core {self.load_cpu}; "
            f"medians of {self.rounds} x {self.seconds:g} s."
        )

    def has(self, section: str, *needed: str) -> bool:
        """Whether the servers that a section needs take part. Says so if not."""
        if missing := [name for name in needed if name not in self.entrants]:
            print(f"bench: skipping {section}, which needs {' and '.join(missing)}", file=sys.stderr)
        return not missing

    def program(self, name: str) -> Path | None:
        return self.baseline if name == "baseline" else servers.find(name)

    def at_least(self, what: str, figure: float, threshold: float) -> None:
        """Notes a figure that is under its threshold. The tables hold figures only, so that they can be quoted."""
        if figure < threshold:
            self.misses.append(f"{what}: {number(figure)}, and should be at least {threshold:g}")

    def at_most(self, what: str, figure: float, threshold: float) -> None:
        if figure > threshold:
            self.misses.append(f"{what}: {number(figure)}, and should be at most {threshold:g}")

    def start(self, name: str, *flags: str) -> AbstractContextManager[servers.Server]:
        return servers.running(name, *flags, cpu=self.server_cpu, program=self.program(name))

    def execute(self, program: Path | None, *flags: str) -> str:
        """Runs a load program, which inherits the load's core, and returns what it prints."""
        command = [str(program), *flags]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=self.seconds + GRACE_SECONDS, check=False
        )
        if done.returncode != 0:
            raise RunFailed(done.stderr.strip() or f"{program} ended with status {done.returncode}")
        return done.stdout

    def flags_for(self, server: servers.Server) -> list[str]:
        """What aecast-benchmark is always told."""
        protocol = "nats" if server.name == "nats" else "resp"
        return ["-p", str(server.port), "--protocol", protocol, "--duration", str(self.seconds), "--json"]

    def load(self, server: servers.Server, *flags: str, also_time: servers.Server | None = None) -> Figures:
        """Runs aecast-benchmark. `cpu_us` is the server's CPU per publish and `other_cpu_us` that of `also_time`."""
        pids = ",".join(str(timed.process.pid) for timed in (server, also_time) if timed)
        tool = servers.find("aecast", "aecast-benchmark")
        report = json.loads(self.execute(tool, *self.flags_for(server), "--pid", pids, *flags))
        figures = {name: float(value) for name, value in report.items() if isinstance(value, int | float)}
        return figures | dict(zip(("cpu_us", "other_cpu_us"), report["cpu_us_per_publish_by_pid"], strict=False))

    def medians(
        self, what: str, contestants: Mapping[str, Callable[[], Figures]], most_rounds: int | None = None
    ) -> dict[str, Figures]:
        """Runs every contestant once a round, a different one first each time. One that ever fails has no result.

        `most_rounds` is for figures that hardly vary, or that take long to set up.
        """
        rounds = min(self.rounds, most_rounds or self.rounds)
        runs: dict[str, list[Figures]] = {name: [] for name in contestants}
        for number in range(rounds):
            order = list(runs)
            for name in (order[(number + turn) % len(order)] for turn in range(len(order))):
                _show_status(f"{what}: {name}, round {number + 1} of {rounds}")
                try:
                    runs[name].append(contestants[name]())
                except (RunFailed, Unexpected, servers.ServerError, OSError, subprocess.TimeoutExpired) as error:
                    self.failures.append(f"{what}, {name}: {error}")
                    del runs[name]
        _show_status("")
        return {name: {key: statistics.median(run[key] for run in own) for key in own[0]} for name, own in runs.items()}


def cpu_us(server: servers.Server) -> float:
    """The user and system time of all of a server's threads since it started."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(server.process.pid, ctypes.byref(clock)) != 0:
        raise RunFailed("cannot read the server's CPU time")
    return time.clock_gettime_ns(clock.value) / 1000


def memory_mib(server: servers.Server) -> Figures:
    """A server's resident memory now, `VmRSS`, and at its peak, `VmHWM`."""
    lines = map(str.split, Path(f"/proc/{server.process.pid}/status").read_text().splitlines())
    return {words[0].rstrip(":"): int(words[1]) / 1024 for words in lines if words[0] in ("VmRSS:", "VmHWM:")}


def round_trips(bench: Bench, connection: socket.socket, request: bytes, replies: Sequence[bytes]) -> Figures:
    """Times one request after another. redis-benchmark rounds to 8 µs, which is too coarse for a difference."""
    times = []
    for _ in range(max(100, round(ROUND_TRIPS_PER_SECOND * bench.seconds))):
        started = time.perf_counter_ns()
        connection.sendall(request)
        reply = connection.recv(256)
        times.append((time.perf_counter_ns() - started) / 1000)
        if reply not in replies:
            raise RunFailed(f"unexpected reply {reply!r}")
    percentiles = statistics.quantiles(times, n=100)
    return {"p50": percentiles[49], "p99": percentiles[98]}


def _version(program: Path | None) -> str:
    printed = subprocess.run([str(program), "--version"], capture_output=True, text=True, check=False)
    number = re.search(r"\d+\.\d+\.\d+", printed.stdout)
    return number[0] if number else "(unknown version)"


def _show_status(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


def print_header(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    printed_tables.append([])
    print_row(*columns)
    _print_line("|" + "---|" * len(columns))


def print_row(*cells: str) -> None:
    _print_line(f"| {' | '.join(cells)} |")


def _print_line(line: str) -> None:
    printed_tables[-1].append(line)
    print(line, flush=True)


def print_table(title: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print_header(title, *columns)
    for row in rows:
        print_row(*row)


def number(value: float) -> str:
    """Three significant digits, or more where the alternative is an exponent."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def duration(microseconds: float) -> str:
    return f"{number(microseconds / 1000)} ms" if abs(microseconds) >= 1000 else f"{number(microseconds)} µs"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"
