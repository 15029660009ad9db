"""Measures aecast beside Redis, Valkey and NATS, and prints the results as Markdown.

Each run gets a fresh server pinned to one core, with the load on another. Servers take turns over several rounds,
and the figures are medians. The exit status is 1 if a run failed; figures past their thresholds are only listed.
"""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from ..common import servers
from . import (
    capacity,
    chart,
    durable_history,
    fleet,
    history,
    manual,
    memory,
    passthrough,
    patterns,
    redis_benchmark,
    relay,
    relay_waits,
    tls_memory,
    workloads,
    write_interval,
)
from .harness import Bench, printed_tables

SERVERS = ("aecast", "baseline", *servers.PEERS, "floor")
DOCS = servers.ROOT / "docs"
ROUNDS, SECONDS = 5, 0.4
QUICK_ROUNDS, QUICK_SECONDS = 3, 0.25
SECTIONS: dict[str, Callable[[Bench], None]] = {
    "capacity": capacity.run_sweeps,
    "fixed-rate": capacity.run_fixed_rates,
    "write-interval": write_interval.run,
    "memory": memory.run,
    "history": history.run,
    "durable-history": durable_history.run,
    "tls-memory": tls_memory.run,
    "pattern-scaling": patterns.run_scaling,
    "globs": patterns.run_globs,
    "redis-benchmark": redis_benchmark.run,
    "relay": relay.run,
    "passthrough": passthrough.run,
    "relay-waits": relay_waits.run,
    "fleet": fleet.run,
}


def some_of(known: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := [name for name in text.split(",") if name not in known]:
            raise argparse.ArgumentTypeError(f"no {unknown[0]!r} among {', '.join(known)}")
        return [name for name in known if name in text.split(",")]

    return parse


def parse_arguments() -> argparse.Namespace:
    rows = [row.name for row in workloads.ROWS]
    names = [*rows, *SECTIONS]
    parser = argparse.ArgumentParser(prog="python3 -m scripts.bench", description=__doc__)
    parser.add_argument("--only", type=some_of(names), metavar="NAME,...", help=", ".join(names))
    parser.add_argument(
        "--servers",
        type=some_of(SERVERS),
        metavar="NAME,...",
        help=f"{', '.join(SERVERS)}; the floor is the bare system calls; default: all that are found",
    )
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="PATH",
        help="another aecast-server, or its folder, to compare with; no peers run unless --servers names them",
    )
    parser.add_argument("--rounds", type=int, help=f"default: {ROUNDS}")
    parser.add_argument("--seconds", type=float, help=f"length of a run; default: {SECONDS}")
    parser.add_argument(
        "--quick", action="store_true", help=f"only the main table, in {QUICK_ROUNDS} rounds of {QUICK_SECONDS} s"
    )
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the workloads' ratios as SVG")
    parser.add_argument("--write-docs", action="store_true", help="put the tables and the chart into docs/")
    arguments = parser.parse_args()
    arguments.only = arguments.only or (rows if arguments.quick else names)
    rows_asked_for = [name for name in rows if name in arguments.only]
    if arguments.write_docs and rows_asked_for == rows:
        arguments.chart = arguments.chart or DOCS / "performance.svg"
    elif arguments.write_docs and rows_asked_for:
        parser.error("--write-docs takes all rows of the main table, or none")
    if arguments.rounds is None:
        arguments.rounds = QUICK_ROUNDS if arguments.quick else ROUNDS
    if arguments.seconds is None:
        arguments.seconds = QUICK_SECONDS if arguments.quick else SECONDS
    if arguments.rounds < 1 or not arguments.seconds > 0:
        parser.error("--rounds and --seconds must be positive")
    if arguments.baseline:
        if arguments.baseline.is_dir():
            arguments.baseline /= "aecast-server"
        if not arguments.baseline.is_file():
            parser.error(f"--baseline: there is no {arguments.baseline}")
        arguments.baseline = arguments.baseline.absolute()
    elif "baseline" in (arguments.servers or ()):
        parser.error("--servers names the baseline, so --baseline must say where it is")
    return arguments


def choose_servers(asked_for: list[str] | None, has_baseline: bool) -> list[str]:
    if has_baseline:
        wanted = [name for name in SERVERS if name in ("aecast", "baseline", *(asked_for or ()))]
    else:
        wanted = asked_for or ["aecast", *servers.PEERS, "floor"]
    missing = [name for name in wanted if name not in ("baseline", "floor") and not servers.find(name)]
    if "aecast" in missing or not servers.find("aecast", "aecast-benchmark"):
        sys.exit("bench: aecast is not built: run cargo build --release")
    if missing:
        message = f"bench: {', '.join(missing)} not found: run scripts/install-peers.sh"
        if asked_for:
            sys.exit(message)
        print(message, file=sys.stderr)
    return [name for name in wanted if name not in missing]


def main() -> None:
    arguments = parse_arguments()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("bench: needs two cores, one for the server and one for the load")
    servers.raise_descriptor_limit()
    chosen = choose_servers(arguments.servers, arguments.baseline is not None)
    entrants = [name for name in chosen if name != "floor"]
    # The first and the last are seldom two threads of one physical core.
    bench = Bench(entrants, arguments.rounds, arguments.seconds, cores[-1], cores[0], arguments.baseline)
    bench.with_floor = "floor" in chosen
    os.sched_setaffinity(0, {bench.load_cpu})
    print(bench.describe(), flush=True)

    bars = workloads.run(bench, [row for row in workloads.ROWS if row.name in arguments.only])
    for name, section in SECTIONS.items():
        if name in arguments.only:
            section(bench)
    if arguments.chart and not bars:
        sys.exit("bench: nothing to chart: that takes a workload run on aecast and on a peer")
    if arguments.chart:
        arguments.chart.write_text(chart.draw(bars), encoding="utf-8")
    if arguments.write_docs and (homeless := manual.update(DOCS, printed_tables)):
        print("\nbench: the manual has no single table with these headings:", *homeless, sep="\n", file=sys.stderr)
    if bench.misses:
        print("\nbench: past their thresholds:", *bench.misses, sep="\n", file=sys.stderr)
    if bench.failures:
        sys.exit("\n".join(["bench: some runs failed:", *bench.failures]))


if __name__ == "__main__":
    try:
        main()
    except (KeyboardInterrupt, BrokenPipeError):
        sys.exit(1)
