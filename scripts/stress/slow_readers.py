"""Rows about subscribers that read steadily, and more slowly than their channel's feed."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

from ..common.client import Client, encode
from .kit import KIB, MIB, Result, Row, Subject, seconds_until

FEED_PER_SECOND = 15 * MIB
READ_PER_SECOND = 5 * MIB
PAYLOAD = bytes(64 * KIB)
SECONDS = 6
LONGEST_WAIT_MS = 1000


def read_slowly(reader: Client, bytes_per_second: float) -> None:
    start, taken = time.monotonic(), 0
    with suppress(OSError):
        while time.monotonic() - start < SECONDS and (data := reader.socket.recv(len(PAYLOAD))):
            taken += len(data)
            time.sleep(max(0, start + taken / bytes_per_second - time.monotonic()))


def feed(publisher: Client) -> None:
    start = time.monotonic()
    for sent in range(0, SECONDS * FEED_PER_SECOND, len(PAYLOAD)):
        time.sleep(max(0, start + sent / FEED_PER_SECOND - time.monotonic()))
        publisher.publish("feed", PAYLOAD)


def other_channel_waits(readers: int, flags: tuple[str, ...], subject: Subject) -> Result:
    """aecast is a relay here, in front of another aecast. A peer serves the subscribers itself."""
    with ExitStack() as stack:
        origin = near = stack.enter_context(subject.start(*(() if subject.name == "aecast" else flags)))
        if subject.name == "aecast":
            near = stack.enter_context(subject.start("--upstream", f"redis://127.0.0.1:{origin.server.port}", *flags))
            seconds_until(lambda: b"upstream_state:up" in near.admin.call("INFO", "upstream"), 10)
        bystander = near.subscriber("other")
        pool = stack.enter_context(ThreadPoolExecutor(readers + 1))
        for number in range(readers):
            # Different speeds bring them to their limits one after another.
            pool.submit(read_slowly, near.subscriber("feed"), READ_PER_SECOND * (1 + number / readers))
        feeding = pool.submit(feed, origin.client())
        longest_ms = 0.0
        while not feeding.done():
            start = time.monotonic()
            origin.admin.publish("other", b"hello")
            bystander.expect(encode("message", "other", "hello"))
            longest_ms = max(longest_ms, 1000 * (time.monotonic() - start))
            time.sleep(0.01)
        feeding.result()
    return Result(f"other channels wait {longest_ms:.0f} ms", longest_ms <= LONGEST_WAIT_MS)


TARGET = f"other channels wait at most {LONGEST_WAIT_MS} ms"
ROWS = [
    Row(
        "slow-reader",
        "A relay's subscriber reads 5 MiB a second of a feed of 15",
        TARGET,
        partial(other_channel_waits, 1, ()),
    ),
    Row(
        "slow-readers",
        "20 read 5 to 10 MiB a second of that feed, under `maxmemory-clients 16mb`",
        TARGET,
        partial(other_channel_waits, 20, ("--maxmemory-clients", "16mb")),
    ),
]
