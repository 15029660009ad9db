"""Redis's own tool on aecast and on Redis. It times the reply to PUBLISH, and nobody subscribes."""

import csv
from functools import partial

from ..common import servers
from .harness import TITLES, Bench, Figures, duration, number, print_header, print_row

COMPARED = ("aecast", "redis")
# Pipeline depth, and requests for each second of a run.
RUNS = ((1, 100_000), (128, 2_000_000))


def run(bench: Bench) -> None:
    if not bench.has("redis-benchmark", "redis"):
        return
    print_header("redis-benchmark", "Command", "Server", "Requests a second", "p50")
    for pipeline, requests in RUNS:
        words = ["-n", str(max(1, round(requests * bench.seconds))), "-P", str(pipeline), "PUBLISH", "news.it", "hello"]
        contestants = {name: partial(_measure, bench, name, words) for name in bench.entrants if name in COMPARED}
        for name, figures in bench.medians("redis-benchmark", contestants).items():
            print_row(
                f"`redis-benchmark {' '.join(words)}`",
                TITLES[name],
                number(figures["rps"]),
                duration(figures["p50_us"]),
            )


def _measure(bench: Bench, name: str, words: list[str]) -> Figures:
    with bench.start(name) as server:
        printed = bench.execute(servers.find("redis", "redis-benchmark"), "-p", str(server.port), "--csv", *words)
    (row,) = csv.DictReader(printed.splitlines())
    return {"rps": float(row["rps"]), "p50_us": float(row["p50_latency_ms"]) * 1000}
