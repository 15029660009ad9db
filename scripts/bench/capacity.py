"""Latency at set rates: the most that each server carries within a p99, and a rate that all of them can carry."""

import json
from functools import partial

from ..common import servers
from .harness import TITLES, Bench, Figures, duration, number, print_header, print_row

# Each workload with its limit on p99, in milliseconds. A limit leaves room for one message to reach everyone.
P99_LIMITS_MS = {"app-1x200": 10, "app-10x200": 10, "app-4x1000": 50, "app-rooms": 10}
FIRST_RATE = 250
SWEEP_ROUNDS = 3
# Each workload with publishes a second that Redis can carry.
FIXED_RATES = {"app-1x200": 300, "app-10x200": 2500, "app-4x1000": 50, "app-rooms": 4000}
# The most that latency may be of the baseline's.
BASELINE_TARGET = 1.1


def run_sweeps(bench: Bench) -> None:
    titles = [TITLES[name] for name in bench.entrants]
    print_header("The most publishes a second within a p99", "Workload", "p99 under", *titles)
    for workload, limit_ms in P99_LIMITS_MS.items():
        contestants = {name: partial(_sweep, bench, name, workload, limit_ms) for name in bench.entrants}
        results = bench.medians(f"capacity, {workload}", contestants, SWEEP_ROUNDS)
        rates = [number(results[name]["rate"]) if name in results else "failed" for name in bench.entrants]
        print_row(f"`{workload}`", f"{limit_ms} ms", *rates)


def run_fixed_rates(bench: Bench) -> None:
    titles = [TITLES[name] for name in bench.entrants]
    print_header("p50 and p99 at a fixed rate", "Workload", "Publishes a second", *titles)
    keys = ("latency_p50_us", "latency_p99_us")
    for workload, rate in FIXED_RATES.items():
        contestants = {name: partial(_at_rate, bench, name, workload, rate) for name in bench.entrants}
        results = bench.medians(f"fixed-rate, {workload}", contestants)
        cells = {name: ", ".join(duration(figures[key]) for key in keys) for name, figures in results.items()}
        print_row(f"`{workload}`", str(rate), *(cells.get(name, "failed") for name in bench.entrants))
        if "aecast" in results and "baseline" in results:
            for key in keys:
                over = results["aecast"][key] / results["baseline"][key]
                bench.at_most(f"{workload} at {rate} a second, {key} over the baseline's", over, BASELINE_TARGET)


def _sweep(bench: Bench, name: str, workload: str, limit_ms: int) -> Figures:
    flags = ["--workload", workload, "--sweep", "--rate", str(FIRST_RATE), "--p99", str(limit_ms)]
    with bench.start(name) as server:
        steps = json.loads(bench.execute(servers.find("aecast", "aecast-benchmark"), *bench.flags_for(server), *flags))
    return {"rate": max((step["rate"] for step in steps if step["within_p99"]), default=0)}


def _at_rate(bench: Bench, name: str, workload: str, rate: int) -> Figures:
    with bench.start(name) as server:
        return bench.load(server, "--workload", workload, "--rate", str(rate))
