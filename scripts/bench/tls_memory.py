"""Resident memory of an idle TLS subscriber that has had a message."""

import time
from contextlib import ExitStack
from functools import partial

from ..common.client import encode
from . import churn, tls
from .harness import TITLES, Bench, Figures, memory_mib, number, print_table

SUBSCRIBERS = 500
TARGET_KIB = 24
CHANNEL = b"app.0.event"
PAYLOAD = b"x" * 64


def run(bench: Bench) -> None:
    contestants = {name: partial(_measure, bench, name) for name in bench.entrants if name != "nats"}
    results = bench.medians("tls-memory", contestants, most_rounds=1)
    if "aecast" in results:
        bench.at_most("tls-memory, KiB a subscriber", results["aecast"]["kib"], TARGET_KIB)
    rows = [[TITLES[name], f"{number(figures['kib'])} KiB"] for name, figures in results.items()]
    print_table(f"One of {SUBSCRIBERS} idle TLS subscribers that have had a message", ["Server", "Resident"], rows)


def _measure(bench: Bench, name: str) -> Figures:
    with tls.running(bench, name) as server, churn.connect(server) as publisher, ExitStack() as stack:
        # What TLS sets up once, at the first handshake, is not a subscriber's.
        churn.Exchange(encode(b"PING"), b"+PONG\r\n").over(publisher)
        before = memory_mib(server)["VmRSS"]
        subscribers = []
        for _ in range(SUBSCRIBERS):
            subscribers.append(stack.enter_context(churn.connect(server)))
            churn.subscribing(server, b"", [CHANNEL], held=0).over(subscribers[-1])
        churn.Exchange(encode(b"PUBLISH", CHANNEL, PAYLOAD), b":%d\r\n" % SUBSCRIBERS).over(publisher)
        for subscriber in subscribers:
            churn.Exchange(b"", encode(b"message", CHANNEL, PAYLOAD)).over(subscriber)
        time.sleep(bench.seconds)
        return {"kib": (memory_mib(server)["VmRSS"] - before) * 1024 / SUBSCRIBERS}
