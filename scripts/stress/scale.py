"""Rows of stress.py about sheer numbers: many subscribers, many channels, many comings and goings."""

import math
import time
from collections.abc import Callable
from functools import cache, partial

from ..common.client import Client, Unexpected, confirmation, encode
from .kit import MIB, Result, Row, Subject, Trial, mib, seconds_until

STALL_MS = 20
CROWD = 10_000
# The crowd, and the few clients that watch it.
ROOM_FOR_THE_CROWD = ("--maxclients", str(CROWD + 10))
MILLION = 1_000_000
CHANNELS_PER_REQUEST = 1000
# How long a server gets to hand memory back.
SETTLE_SECONDS = 5
KEPT_BYTES = 32 * MIB


def stalled_subscribers(subject: Subject) -> Result:
    payloads = [b"%0128d" % n for n in range(4096)]
    with subject.start() as trial:
        subscribers = [trial.subscriber("news", narrow=True) for _ in range(1000)]
        for payload in payloads:
            if trial.admin.publish("news", payload) != len(subscribers):
                raise Unexpected("a subscriber was cut")
        growth = trial.growth()
        subscribers[-1].expect(b"".join(encode("message", "news", payload) for payload in payloads))
    return Result(mib(growth), growth < 64 * MIB)


def idle_subscribers(subject: Subject) -> Result:
    with subject.start(*ROOM_FOR_THE_CROWD) as trial:
        subscribers = [trial.subscriber("news") for _ in range(CROWD)]
        trial.admin.publish("news", bytes(128))
        for subscriber in subscribers:
            subscriber.expect(encode("message", "news", bytes(128)))
        cpu = trial.cpu_percent(3)
        each = trial.growth() / CROWD
    return Result(f"{each:.0f} B each; {cpu:.2f}% CPU", each < 1000 and cpu < 1)


def channel_name(number: int) -> str:
    return f"channel:{number:07}"


@cache
def request_naming(command: str, first: int, end: int) -> bytes:
    """Kept for the next row, since Python encodes these more slowly than a server runs them."""
    return encode(command, *map(channel_name, range(first, end)))


def in_batches(client: Client, command: str, count_after: Callable[[int], int]) -> None:
    """Names a million channels, reading each batch's confirmations before sending the next."""
    for first in range(0, MILLION, CHANNELS_PER_REQUEST):
        end = first + CHANNELS_PER_REQUEST
        client.send(request_naming(command, first, end))
        client.read_through(confirmation(command, channel_name(end - 1), count_after(end)))


def join_a_million(trial: Trial) -> Client:
    client = trial.client()
    in_batches(client, "subscribe", lambda named: named)
    return client


def million_joined(subject: Subject) -> Result:
    with subject.start() as trial:
        with trial.bystander() as stall:
            join_a_million(trial)
        each = trial.growth() / MILLION
    return Result(f"{each:.0f} B each; {stall}", each < 192 and stall.ms <= STALL_MS)


def leave_by_name(client: Client) -> None:
    in_batches(client, "unsubscribe", lambda named: MILLION - named)


def leave_all_at_once(client: Client) -> None:
    client.send(encode("UNSUBSCRIBE"))
    confirmed = client.read_through(b"\r\n:0\r\n").count(b"unsubscribe")
    if confirmed != MILLION:
        raise Unexpected(f"{confirmed} confirmations")


def million_left(leave: Callable[[Client], None], gone_in_seconds: float, subject: Subject) -> Result:
    with subject.start() as trial:
        client, cut = join_a_million(trial), False
        with trial.bystander() as stall:
            start = time.monotonic()
            try:
                leave(client)
            except ConnectionError:
                cut = True
            if seconds_until(lambda: trial.info("pubsub_channels") == 0, 30) is None:
                raise Unexpected("channels remain after 30 s")
            seconds = time.monotonic() - start
            seconds_until(lambda: trial.growth() <= KEPT_BYTES, SETTLE_SECONDS)
        kept = trial.growth()
    return Result(
        f"{stall}; gone in {seconds:.1f} s; {mib(kept)} kept" + ("; the client is cut" if cut else ""),
        stall.ms <= STALL_MS and seconds <= gone_in_seconds and kept <= KEPT_BYTES and not cut,
    )


def million_ranked(subject: Subject) -> Result:
    if subject.name != "aecast":
        return Result("no such command", met=None)
    busiest = channel_name(MILLION // 2)
    with subject.start() as trial:
        join_a_million(trial)
        trial.admin.publish(busiest, b"hello")
        start = time.monotonic()
        ranking = trial.admin.call("PUBSUB", "TOP", "MESSAGES", "10")
        ms = (time.monotonic() - start) * 1000
    if busiest.encode() not in ranking:
        raise Unexpected("the busiest channel is not in the answer")
    return Result(f"{ms:.0f} ms", ms < 100)


def crowd_drops(subject: Subject) -> Result:
    channels = [channel_name(n) for n in range(30)]
    with subject.start(*ROOM_FOR_THE_CROWD) as trial:
        subscribers = [trial.subscriber(*channels) for _ in range(CROWD)]
        with trial.bystander() as stall:
            for subscriber in subscribers:
                subscriber.close()
            gone = seconds_until(lambda: trial.info("pubsub_channels") == 0, 30) is not None
    return Result(str(stall), gone and stall.ms <= STALL_MS)


def churn(subject: Subject) -> Result:
    def come_and_go(trial: Trial, numbers: range) -> None:
        for n in numbers:
            client = trial.client()
            client.send(f"CLIENT SETNAME n{n}\r\nSUBSCRIBE c{n}\r\nSSUBSCRIBE s{n}\r\nPSUBSCRIBE p{n}.*\r\n".encode())
            client.read_through(confirmation("psubscribe", f"p{n}.*", 2))
            client.close()

    def left_over(trial: Trial) -> int:
        names = sum(map(trial.info, ("pubsub_channels", "pubsub_patterns", "pubsubshard_channels")))
        return names + trial.descriptors() - descriptors

    with subject.start() as trial:
        descriptors = trial.descriptors()
        # The first few grow the tables and touch the code, which is no leak.
        come_and_go(trial, range(1000))
        warm = trial.growth()
        come_and_go(trial, range(1000, 21_000))
        seconds_until(lambda: left_over(trial) == 0, SETTLE_SECONDS)
        left, growth = left_over(trial), trial.growth() - warm
    return Result(f"{left} names or descriptors left; {mib(growth)}", left == 0 and growth < MIB)


def large_then_idle(subject: Subject) -> Result:
    payload = bytes(2 * MIB)
    with subject.start() as trial:
        for channel in map(channel_name, range(50)):
            subscriber = trial.subscriber(channel)
            trial.client().publish(channel, payload)
            subscriber.expect(encode("message", channel, payload))
        seconds_until(lambda: trial.growth() <= KEPT_BYTES, SETTLE_SECONDS)
        kept = trial.growth()
    return Result(f"{mib(kept)} kept", kept <= KEPT_BYTES)


ROWS = [
    Row("stalled", "4096 messages of 128 B wait for 1000 stalled subscribers", "under 64 MiB", stalled_subscribers),
    Row("idle", "10,000 idle subscribers that have had a message", "under 1 KB each; under 1% CPU", idle_subscribers),
    Row(
        "million",
        "One client subscribes to 1,000,000 channels",
        "under 192 B each; no stall over 20 ms",
        million_joined,
    ),
    Row(
        "million-named",
        "It leaves them by name, 1000 at a time",
        "no stall over 20 ms; at most 32 MiB kept",
        partial(million_left, leave_by_name, math.inf),
    ),
    Row(
        "million-bare",
        "It leaves them with one bare UNSUBSCRIBE",
        "no stall over 20 ms; at most 32 MiB kept",
        partial(million_left, leave_all_at_once, math.inf),
    ),
    Row(
        "million-disconnect",
        "It disconnects instead",
        "no stall over 20 ms; gone in 5 s; at most 32 MiB kept",
        partial(million_left, Client.close, 5),
    ),
    Row("million-top", "`PUBSUB TOP MESSAGES 10` among 1,000,000 channels", "under 100 ms", million_ranked),
    Row("drop", "10,000 subscribers of 30 channels drop at once", "no stall over 20 ms", crowd_drops),
    Row("churn", "20,000 short-lived subscribers with unique names", "none left; under 1 MiB", churn),
    Row("buffers", "50 pairs pass 2 MiB each and go idle", "at most 32 MiB kept", large_then_idle),
]
