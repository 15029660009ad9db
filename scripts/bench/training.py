"""Runs aecast once under each workload of the main table. `make pgo` takes its profile from that."""

import os
import sys
from functools import partial

from ..common import servers
from . import relay, workloads
from .harness import Bench

SECONDS = 0.5


def main() -> None:
    servers.raise_descriptor_limit()
    # Nothing is timed, so one core will do.
    cores = sorted(os.sched_getaffinity(0))
    bench = Bench(["aecast"], rounds=1, seconds=SECONDS, server_cpu=cores[-1], load_cpu=cores[0])
    workloads.run(bench, [row for row in workloads.ROWS if not row.as_relay])
    # The compiler takes code that never ran for cold, and a relay's must not be. Its upstream is another
    # aecast here, so that no Redis is needed.
    for name in ("app-10x200", "pipelined", "fanout-100"):
        bench.medians(f"{name}, through a relay", {"aecast": partial(_through_a_relay, bench, name)})
    if bench.failures:
        sys.exit("\n".join(["training: some runs failed:", *bench.failures]))


def _through_a_relay(bench: Bench, name: str) -> dict[str, float]:
    with bench.start("aecast") as upstream, relay.relay_to(bench, upstream.port) as server:
        return bench.load(server, "--workload", name)


if __name__ == "__main__":
    main()
