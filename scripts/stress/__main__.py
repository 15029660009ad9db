"""Puts aecast and Redis through the situations that trouble pub/sub servers, and prints a Markdown table.

Each row starts a fresh server, pinned to one core while the load runs on another. Memory is growth in resident
size, and a stall is the longest wait of a bystander's PING. A row that is past its threshold is named
after the table, and makes the exit status 1.
"""

import argparse
import os
import sys

from ..common import servers
from ..common.client import Unexpected
from . import all_bounds, crowds, faults, limits, memory, scale, slow_readers
from .kit import Result, Row, Subject

ROWS = [*scale.ROWS, *crowds.ROWS, *limits.ROWS, *memory.ROWS, *all_bounds.ROWS, *slow_readers.ROWS, *faults.ROWS]
TITLES = {"redis": "Redis", "valkey": "Valkey", "aecast": "aecast"}


def parse_arguments() -> argparse.Namespace:
    names = [row.name for row in ROWS]
    parser = argparse.ArgumentParser(prog="python3 -m scripts.stress", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    parser.add_argument(
        "--servers",
        nargs="+",
        choices=TITLES,
        default=["redis", "aecast"],
        help="the columns; the last one is held to the thresholds (default: redis aecast)",
    )
    arguments = parser.parse_args()
    for name in arguments.servers:
        if servers.find(name) is None:
            parser.error(f"{name}-server was not found: run cargo build --release and scripts/install-peers.sh")
    return arguments


def measure(row: Row, subject: Subject) -> Result:
    """A server that breaks under one row misses that row, and the others still run."""
    try:
        return row.measure(subject)
    except (OSError, Unexpected, servers.ServerError) as error:
        return Result(f"failed: {error}", met=False)


def print_line(*cells: str) -> None:
    print("|", " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells), "|", flush=True)


def main() -> int:
    arguments = parse_arguments()
    servers.raise_descriptor_limit()
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[0]})
    subjects = [Subject(name, cpu=cores[-1]) for name in arguments.servers]

    print_line("Situation", *(TITLES[subject.name] for subject in subjects))
    print_line(*["---"] * (len(subjects) + 1))
    misses = []
    for row in ROWS:
        if row.name in arguments.only:
            results = [measure(row, subject) for subject in subjects]
            print_line(row.situation, *(result.text for result in results))
            if results[-1].met is False:
                misses.append(f"{row.name}: {results[-1].text}; wanted: {row.target}")
    if misses:
        print("\nstress: past their thresholds:", *misses, sep="\n", file=sys.stderr)
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
