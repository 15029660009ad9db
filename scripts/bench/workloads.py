"""The main table: one workload a row, on every server that can serve it."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

from ..common.servers import PEERS, Server, find
from . import churn, floor, relay, tls
from .chart import Bar
from .harness import TITLES, Bench, Figures, duration, number, print_header, print_row, print_table

Load = Callable[[Bench, Server], Figures]

# At its own full rate, aecast's p99 in an `app` row may be this many times Redis's at its full rate.
P99_TARGET = 2


@dataclass(frozen=True)
class Floor:
    """A row is also run on floor.c, and aecast should take at most `target` times its CPU."""

    payload_bytes: int
    target: float


@dataclass(frozen=True)
class Row:
    """`target` is the least ratio of the best peer's `figure` to aecast's.

    Without a `load`, the row is aecast-benchmark's workload of the same name. `summary` follows the name in the chart.
    """

    name: str
    summary: str
    target: float
    load: Load | None = None
    figure: str = "cpu_us"
    peers: tuple[str, ...] = PEERS
    floor: Floor | None = None
    over_tls: bool = False
    # aecast is a relay, on one core with its Redis, and is charged with the CPU of both.
    as_relay: bool = False
    judges_p99: bool = False
    tls_group: str | None = tls.USUAL_GROUP
    most_rounds: int | None = None
    aecast_flags: tuple[str, ...] = ()
    # The row's footnote in the chart, when aecast does not run with its defaults.
    chart_note: str = ""


def workload(name: str, *flags: str) -> Load:
    def load(bench: Bench, server: Server) -> Figures:
        tls_flags = []
        if isinstance(server, tls.TlsServer):
            tls_flags = ["--tls", "--cacert", str(server.certificate), "--tls-groups", tls.USUAL_GROUP]
        return bench.load(server, "--workload", name, *flags, *tls_flags)

    return load


TlsRow = partial(Row, peers=tls.PEERS, over_tls=True)
AppRow = partial(Row, judges_p99=True)

ROWS = (
    AppRow("app-1x200", "1 publisher, 200 subscribers", 15),
    AppRow("app-10x200", "10 publishers, 200 subscribers", 7),
    AppRow("app-4x1000", "4 publishers, 1000 subscribers", 15),
    AppRow("app-rooms", "10 publishers, 2000 rooms of 20", 3),
    TlsRow("tls-app-10x200", "over TLS", 5, workload("app-10x200"), judges_p99=True),
    AppRow("relay-app-10x200", "a relay and its Redis together", 5, peers=("redis", "valkey"), as_relay=True),
    Row("pipelined", "128 publishes at a time", 4.5),
    Row("multi", "128 in a transaction", 5, peers=("redis", "valkey")),
    Row("medium", "2 KiB payloads", 2.3, floor=Floor(2048, 1.15)),
    Row("large", "64 KiB payloads", 1),
    Row("fanout-100", "100 subscribers", 5),
    Row("fanout-1000", "1000 subscribers", 3.5),
    Row("rooms", "20,000 rooms of 5", 2.5),
    Row("channels", "100,000 channels", 4),
    Row("patterns-prefix", "10,000 patterns app.N.*", 6),
    Row("patterns-suffix", "10,000 patterns *.N.event", 6),
    Row("patterns-inner", "10,000 patterns *.N.*", 4),
    Row("subscribe", "SUBSCRIBE and UNSUBSCRIBE", 4, churn.channels),
    Row("psubscribe", "PSUBSCRIBE and PUNSUBSCRIBE", 2, churn.patterns),
    Row("connect", "connect, subscribe, close", 1, churn.connections),
    Row("unpipelined", "50 publishers, 1 subscriber", 1, floor=Floor(64, 1.1)),
    Row("trickle", "one message at a time to 1000", 1.07),
    TlsRow("tls-pipelined", "over TLS", 3, workload("pipelined")),
    TlsRow("tls-fanout-100", "over TLS", 3.5, workload("fanout-100")),
    TlsRow("tls-large", "over TLS", 2, workload("large")),
    TlsRow(
        "tls-large-openssl",
        "tls-fast-records no",
        1,
        workload("large"),
        aecast_flags=("--tls-fast-records", "no"),
        chart_note="OpenSSL makes the TLS records, which by default aecast does itself.",
    ),
    # Its 1000 handshakes take much longer than the run that follows them.
    TlsRow("tls-trickle", "over TLS", 1.05, workload("trickle"), most_rounds=3),
    TlsRow("tls-connect", "over TLS", 1, churn.connections, tls_group=None),
    TlsRow("tls-handshake", f"offering only {tls.USUAL_GROUP}", 1, churn.connections),
    Row(
        "round-trip",
        "p50 latency",
        2,
        # A load that slept would add its own waking up, which varies more than the servers differ.
        workload("round-trip", "--spin"),
        figure="latency_p50_us",
        aecast_flags=("--busy-poll-us", "200"),
        chart_note="Latency, not CPU. aecast runs with busy-poll-us 200, which is off by default and keeps a core busy.",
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
    bars, floors, rates = [], [], []
    for row in rows:
        if row.as_relay and not find("redis"):
            print(f"bench: skipping {row.name}, which needs redis", file=sys.stderr)
            continue
        names = _contestants(bench, row)
        results = bench.medians(
            row.name, {name: partial(_measure, bench, row, name) for name in names}, row.most_rounds
        )
        costs = {name: figures[row.figure] for name, figures in results.items()}
        cells = [duration(costs[name]) if name in costs else "failed" * (name in names) for name in bench.entrants]
        if bar := _against_best_peer(row, costs):
            bars.append(bar)
            bench.at_least(f"{row.name}, the best peer over aecast", bar.ratio, row.target)
            cells += [bar.peer, f"{number(bar.ratio)}×"]
        elif has_peers:
            cells += ["", ""]
        if "aecast" in costs and "baseline" in costs:
            cells.append(number(costs["aecast"] / costs["baseline"]))
        label = f"`{row.name}`"
        print_row(label, *cells)
        if row.judges_p99 and "aecast" in results and "redis" in results:
            p99_ratio = results["aecast"]["latency_p99_us"] / results["redis"]["latency_p99_us"]
            bench.at_most(f"{row.name}, aecast's p99 over Redis's", p99_ratio, P99_TARGET)
        if row.floor and "floor" in costs and "aecast" in costs:
            over = costs["aecast"] / costs["floor"]
            bench.at_most(f"{row.name}, aecast over the bare system calls", over, row.floor.target)
            floors.append([label, duration(costs["aecast"]), duration(costs["floor"]), f"{number(over)}×"])
        if any("deliveries_per_second" in figures for figures in results.values()):
            rates.append([label, *(_rate_and_latency(results.get(name)) for name in bench.entrants)])
    if floors:
        print_table("Beside the bare system calls", ["Workload", "aecast", "System calls alone", "Ratio"], floors)
    if rates:
        print_table("Deliveries a second, and p99 latency at that load", ["Workload", *titles], rates)
    return bars


def _contestants(bench: Bench, row: Row) -> list[str]:
    names = [name for name in bench.entrants if name not in PEERS or name in row.peers]
    return [*names, "floor"] if row.floor and bench.with_floor else names


def _against_best_peer(row: Row, costs: dict[str, float]) -> Bar | None:
    peers = [name for name in costs if name in PEERS]
    if not peers or "aecast" not in costs:
        return None
    best = min(peers, key=costs.__getitem__)
    return Bar(row.name, row.summary, costs[best] / costs["aecast"], TITLES[best], row.chart_note)


def _measure(bench: Bench, row: Row, name: str) -> Figures:
    flags = () if name in PEERS else row.aecast_flags
    if row.as_relay:
        return _measure_as_relay(bench, row.name.removeprefix("relay-"), name)
    running: AbstractContextManager[Server]
    if name == "floor" and row.floor:
        running = floor.running(bench, row.floor.payload_bytes)
    elif row.over_tls:
        running = tls.running(bench, name, *flags, group=row.tls_group)
    else:
        running = bench.start(name, *flags)
    with running as server:
        return (row.load or workload(row.name))(bench, server)


def _measure_as_relay(bench: Bench, load: str, name: str) -> Figures:
    """A peer serves the clients itself."""
    if name in PEERS:
        with bench.start(name) as server:
            return bench.load(server, "--workload", load)
    with bench.start("redis") as redis, relay.relay_to(bench, redis.port, name=name) as server:
        figures = bench.load(server, "--workload", load, also_time=redis)
    return figures | {"cpu_us": figures["cpu_us"] + figures["other_cpu_us"]}


def _rate_and_latency(figures: Figures | None) -> str:
    return f"{number(figures['deliveries_per_second'])} ({duration(figures['latency_p99_us'])})" if figures else ""
