"""Resident memory while large messages wait for subscribers that have stopped reading."""

from contextlib import ExitStack
from functools import partial

from ..common.client import connect, expect
from .harness import TITLES, Bench, Figures, memory_mib, number, print_table

SUBSCRIBERS = 500
MESSAGES = 2
MESSAGE_BYTES = 1 << 20
TARGET_MIB = 64


def run(bench: Bench) -> None:
    contestants = {name: partial(_measure, bench, name) for name in bench.entrants if name != "nats"}
    rows = []
    for name, figures in bench.medians("memory", contestants, most_rounds=1).items():
        if name == "aecast":
            bench.at_most("memory, peak MiB", figures["VmHWM"], TARGET_MIB)
        rows.append([TITLES[name], f"{number(figures['VmRSS'])} MiB", f"{number(figures['VmHWM'])} MiB"])
    title = f"{MESSAGES} messages of {MESSAGE_BYTES >> 20} MiB waiting for {SUBSCRIBERS} stalled subscribers"
    print_table(title, ["Server", "Resident", "Peak"], rows)


def _measure(bench: Bench, name: str) -> Figures:
    with bench.start(name) as server, connect(server.port) as publisher, ExitStack() as subscribers:
        for _ in range(SUBSCRIBERS):
            subscribers.enter_context(connect(server.port, narrow=True)).call(b"SUBSCRIBE", b"large")
        for _ in range(MESSAGES):
            expect(publisher.publish(b"large", b"x" * MESSAGE_BYTES), SUBSCRIBERS, "receivers")
        expect(publisher.publish(b"large", b""), SUBSCRIBERS, "subscribers still connected")
        return memory_mib(server)
