"""The main table: aecast-benchmark's named workloads on every server."""

from dataclasses import dataclass
from functools import partial

from servers import PEERS

from .chart import Bar
from .harness import (
    TITLES,
    Bench,
    Figures,
    duration,
    number,
    print_header,
    print_row,
    print_table,
)


@dataclass(frozen=True)
class Row:
    """`target` is the least ratio of the best peer's `figure` to aecast's."""

    name: str
    title: str
    target: float
    figure: str = "cpu_us"
    aecast_flags: tuple[str, ...] = ()
    load_flags: tuple[str, ...] = ()


ROWS = (
    Row("pipelined", "pipelined", 4.5),
    Row("fanout-100", "fan-out 100", 5),
    Row("fanout-1000", "fan-out 1000", 3.5),
    Row("channels", "100,000 channels", 3),
    Row("patterns-prefix", "10,000 patterns `app.N.*`", 6),
    Row("patterns-suffix", "10,000 patterns `*.N.event`", 6),
    Row("patterns-inner", "10,000 patterns `*.N.*`", 4),
    Row("unpipelined", "unpipelined", 1.12),
    Row("trickle", "trickle", 1.07),
    Row("large", "64 KiB payloads", 1),
    # A load that slept would add its own waking up, which varies more than the servers differ.
    Row(
        "round-trip", "round trip p50, `busy-poll-us 200`", 2, "latency_p50_us", ("--busy-poll-us", "200"), ("--spin",)
    ),
)


def run(bench: Bench, rows: list[Row]) -> list[Bar]:
    """Prints each row as soon as it is measured, and returns the ratios."""
    if not rows:
        return []
    titles = [TITLES[name] for name in bench.entrants]
    has_peers = any(name in PEERS for name in bench.entrants)
    comparisons = ["Best peer", "Ratio"] * has_peers + ["New/old"] * (bench.baseline is not None)
    print_header("Server CPU per operation", "Workload", *titles, *comparisons)
    bars, rates = [], []
    for row in rows:
        results = bench.medians(row.name, {name: partial(_measure, bench, row, name) for name in bench.entrants})
        costs = {name: figures[row.figure] for name, figures in results.items()}
        cells = [duration(costs[name]) if name in costs else "failed" for name in bench.entrants]
        if bar := _against_best_peer(row, costs):
            bars.append(bar)
            bench.at_least(f"{row.name}, the best peer over aecast", bar.ratio, row.target)
            cells += [bar.peer, f"{number(bar.ratio)}×"]
        elif has_peers:
            cells += ["", ""]
        if "aecast" in costs and "baseline" in costs:
            cells.append(number(costs["aecast"] / costs["baseline"]))
        print_row(row.title, *cells)
        rates.append([row.name, *(_rate_and_latency(results.get(name)) for name in bench.entrants)])
    print_table("Deliveries a second, and p99 latency at that load", ["Workload", *titles], rates)
    return bars


def _against_best_peer(row: Row, costs: dict[str, float]) -> Bar | None:
    peers = [name for name in costs if name in PEERS]
    if not peers or "aecast" not in costs:
        return None
    best = min(peers, key=costs.__getitem__)
    return Bar(row.title.replace("`", ""), costs[best] / costs["aecast"], TITLES[best])


def _measure(bench: Bench, row: Row, name: str) -> Figures:
    with bench.start(name, *(() if name in PEERS else row.aecast_flags)) as server:
        return bench.load(server, "--workload", row.name, *row.load_flags)


def _rate_and_latency(figures: Figures | None) -> str:
    return (
        f"{number(figures['deliveries_per_second'])} ({duration(figures['latency_p99_us'])})" if figures else "failed"
    )
