"""Several relays of one Redis: what a count costs, and what a second core gains."""

import socket
import statistics
import struct
import time
from contextlib import ExitStack
from functools import partial

from ..common import servers
from ..common.client import Client, connect, encode, expect
from .harness import Bench, Figures, cpu_us, duration, number, print_header, print_row
from .relay import relay_to

FLEET_SIZES = (2, 20)
QUESTIONS = 500
SUBSCRIBERS = 10_000
MESSAGES = 5
# Far longer than a fan-out takes, so that no reader is awake during one.
FAN_OUT_SECONDS = 0.5
SECOND_CORE_TARGET = 1.7
# Linux's number for the option that stamps input with the time of its arrival.
SO_TIMESTAMPNS = 35
TIMESPEC = struct.Struct("ll")


def run(bench: Bench) -> None:
    if bench.has("fleet", "aecast", "redis"):
        _print_counts(bench)
        _print_cores(bench)


def _print_counts(bench: Bench) -> None:
    print_header("One PUBSUB NUMSUB, with all servers on one core", "Relays", "The answer takes", "Redis's CPU")
    contestants = {str(size): partial(_time_counts, bench, size) for size in FLEET_SIZES}
    for size, figures in bench.medians("fleet counts", contestants, most_rounds=3).items():
        print_row(size, duration(figures["answer_us"]), duration(figures["redis_us"]))


def _time_counts(bench: Bench, size: int) -> Figures:
    with ExitStack() as stack:
        redis = stack.enter_context(bench.start("redis"))
        relays = [stack.enter_context(relay_to(bench, redis.port)) for _ in range(size)]
        for relay in relays * 2:
            stack.enter_context(connect(relay.port)).subscribe("news")
        asker = stack.enter_context(connect(relays[0].port))
        before = cpu_us(redis)
        times = []
        for _ in range(QUESTIONS):
            start = time.perf_counter()
            expect(asker.listeners("news"), 2 * size, "subscribers")
            times.append(time.perf_counter() - start)
        return {"answer_us": statistics.median(times) * 1e6, "redis_us": (cpu_us(redis) - before) / QUESTIONS}


def _print_cores(bench: Bench) -> None:
    title = f"From a publish until the last of {SUBSCRIBERS:,} subscribers has the message"
    print_header(title, "One relay", "Two relays on one port", "Faster by")
    one, two = [bench.server_cpu], [bench.server_cpu, bench.load_cpu]
    contestants = {"one": partial(_time_fan_out, bench, one), "two": partial(_time_fan_out, bench, two)}
    results = bench.medians("fleet cores", contestants, most_rounds=3)
    if len(results) == len(contestants):
        alone, together = results["one"]["last_us"], results["two"]["last_us"]
        bench.at_least("A second relay's gain", alone / together, SECOND_CORE_TARGET)
        print_row(duration(alone), duration(together), f"{number(alone / together)}×")


def _time_fan_out(bench: Bench, cores: list[int]) -> Figures:
    """Starts a relay on each of the cores. The readers sleep, and the kernel notes when their messages arrive."""
    with ExitStack() as stack:
        redis = stack.enter_context(bench.start("redis"))
        port = servers.free_port()
        flags = ("--upstream", f"redis://127.0.0.1:{redis.port}", "--reuse-port", "yes", "--maxclients", "11000")
        for core in cores:
            relay = stack.enter_context(servers.running("aecast", *flags, cpu=core, port=port))
            # An answer on the port may be the other relay's.
            while "Linked to the upstream" not in relay.log.read_text() and relay.process.poll() is None:
                time.sleep(0.01)
        readers = [stack.enter_context(connect(port)) for _ in range(SUBSCRIBERS)]
        for reader in readers:
            reader.subscribe("news")
            reader.socket.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        publisher = stack.enter_context(connect(redis.port))
        delays = []
        for _ in range(MESSAGES):
            sent = time.time_ns()
            publisher.send(encode("PUBLISH", "news", "x" * 64))
            time.sleep(FAN_OUT_SECONDS)
            expect(int(publisher.reply()), len(cores), "relays that got the message")
            delays.append(max(map(_arrival_ns, readers)) - sent)
        return {"last_us": statistics.median(delays) / 1000}


def _arrival_ns(reader: Client) -> int:
    message = encode("message", "news", "x" * 64)
    data, [(_, _, stamp)], _, _ = reader.socket.recvmsg(len(message), socket.CMSG_SPACE(TIMESPEC.size))
    expect(len(data), len(message), "bytes of a message")
    seconds, nanoseconds = TIMESPEC.unpack(stamp)
    return int(seconds * 10**9 + nanoseconds)
