"""What `write-interval-ms` saves in CPU on a steady stream, and what it costs in delay."""

from functools import partial

from .harness import TITLES, Bench, Figures, duration, number, print_header, print_row

RATE = 1000
SUBSCRIBERS = 50
INTERVALS_MS = (0, 1, 5, 10, 50)
JUDGED_MS = 10
SAVING_TARGET = 5
DELAY_TARGET_US = 12_000


def run(bench: Bench) -> None:
    if not bench.has("write-interval", "aecast"):
        return
    print_header(
        f"{RATE} single publishes a second to {SUBSCRIBERS} subscribers",
        *("`write-interval-ms`", "Server CPU per publish", "Of a core", "Less by"),
        *("Delay: p50", "p99", "max"),
    )
    contestants = {str(interval): partial(_measure, bench, "aecast", interval) for interval in INTERVALS_MS}
    if "baseline" in bench.entrants:
        contestants[f"0 ({TITLES['baseline']})"] = partial(_measure, bench, "baseline", 0)
    results = bench.medians("write-interval", contestants)
    if "0" not in results:
        return
    for label, figures in results.items():
        saving = results["0"]["cpu_us"] / figures["cpu_us"]
        if label == str(JUDGED_MS):
            bench.at_least(f"write-interval {label} ms, CPU saved", saving, SAVING_TARGET)
            bench.at_most(f"write-interval {label} ms, µs of delay at p99", figures["latency_p99_us"], DELAY_TARGET_US)
        print_row(
            *(label, duration(figures["cpu_us"]), f"{number(figures['cpu_us'] * RATE / 1e4)}%", f"{number(saving)}×"),
            *(duration(figures[f"latency_{which}_us"]) for which in ("p50", "p99", "max")),
        )


def _measure(bench: Bench, name: str, interval_ms: int) -> Figures:
    with bench.start(name, *(("--write-interval-ms", str(interval_ms)) if interval_ms else ())) as server:
        return bench.load(server, "-c", "1", "-s", str(SUBSCRIBERS), "--rate", str(RATE))
