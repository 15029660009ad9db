"""What history and queue groups cost, beside Redis doing the plain thing, and the memory of a million channels."""

import itertools
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from ..common import client
from ..common.client import encode
from ..common.servers import Server
from . import churn
from .churn import DEPTH, Exchange, connect, repeat, subscribing
from .harness import (
    Bench,
    Figures,
    RunFailed,
    cpu_us,
    duration,
    memory_mib,
    number,
    print_header,
    print_row,
    print_table,
)
from .workloads import Load, workload

PAYLOAD = b"x" * 64
CHANNEL = b"app.0.event"
GROUP_MEMBERS = 4
CATCH_UP_MESSAGES = 100 * DEPTH
KEEPS = ("--history", "app.* 1000 600")
CHANNELS = 1_000_000
CHANNEL_PAYLOAD = b"x" * 100
CHANNELS_PER_WRITE = 1000
HISTORY_MEMORY = "32mb"
TARGET_MIB = 64
STALLED_MEMBERS = (200, 2000)
# The larger group may cost this much more for each message.
STALLED_TARGET_RATIO = 2


@dataclass(frozen=True)
class Row:
    """aecast runs `load` under `flags`, and Redis runs `plain`. aecast should take less CPU."""

    title: str
    flags: tuple[str, ...]
    load: Load
    plain: Load


def run(bench: Bench) -> None:
    if not bench.has("history", "aecast"):
        return
    print_header("History and queue groups: server CPU per operation", "Workload", "aecast", "Redis, plain", "Ratio")
    for row in _rows():
        contestants: dict[str, Callable[[], Figures]] = {
            "aecast": partial(_measure, bench, "aecast", row.flags, row.load)
        }
        if "redis" in bench.entrants:
            contestants["redis"] = partial(_measure, bench, "redis", (), row.plain)
        costs = {name: figures["cpu_us"] for name, figures in bench.medians(row.title, contestants).items()}
        cells = [duration(costs[name]) if name in costs else "" for name in ("aecast", "redis")]
        ratio = ""
        if len(costs) == len(cells):
            bench.at_least(f"{row.title}, Redis over aecast", costs["redis"] / costs["aecast"], 1)
            ratio = f"{number(costs['redis'] / costs['aecast'])}×"
        print_row(row.title, *cells, ratio)

    for figures in bench.medians("history memory", {"aecast": partial(_fill, bench)}, most_rounds=1).values():
        bench.at_most("history memory, peak MiB", figures["VmHWM"], TARGET_MIB)
        title = f"{CHANNELS:,} channels with a message of {len(CHANNEL_PAYLOAD)} bytes each"
        cells = [HISTORY_MEMORY, f"{number(figures['VmRSS'])} MiB", f"{number(figures['VmHWM'])} MiB"]
        print_table(title, ["`history-memory`", "Resident", "Peak"], [cells])
    _print_stalled(bench)


def _print_stalled(bench: Bench) -> None:
    print_header("A queue group whose members are all behind", "Members, all behind", "CPU per message")
    contestants = {f"{members:,}": partial(_publish_to_stalled, bench, members) for members in STALLED_MEMBERS}
    results = bench.medians("stalled group", contestants, most_rounds=3)
    for name, figures in results.items():
        print_row(name, duration(figures["cpu_us"]))
    if len(results) == len(contestants):
        few, many = (results[name]["cpu_us"] for name in contestants)
        bench.at_most("a stalled group, large over small", many / few, STALLED_TARGET_RATIO)


def _publish_to_stalled(bench: Bench, members: int) -> Figures:
    with bench.start("aecast", "--queue-groups", "yes") as server, connect(server) as publisher, ExitStack() as stack:
        for _ in range(members):
            stack.enter_context(client.connect(server.port, narrow=True)).subscribe(f"__group__:g:{CHANNEL.decode()}")
        fill = _publishing([CHANNEL], receivers=1, payload=b"x" * 200_000)
        for _ in range(members):
            fill.over(publisher)
        with client.connect(server.port) as admin:
            client.expect(admin.call("PUBSUB", "SLOW", str(members)).count(b"addr"), members, "members that are behind")
        publish = _publishing([CHANNEL] * DEPTH, receivers=1)
        before = cpu_us(server)
        for _ in range(2000):
            publish.over(publisher)
        return {"cpu_us": (cpu_us(server) - before) / (2000 * DEPTH)}


def _rows() -> list[Row]:
    to_one = partial(_publish_to, CHANNEL, 1)
    to_group = partial(_publish_to, b"__group__:workers:" + CHANNEL, GROUP_MEMBERS)
    keeps_all = ("--history", f"app.* {CATCH_UP_MESSAGES} 600")
    return [
        Row("`pipelined`, kept", KEEPS, workload("pipelined"), workload("pipelined")),
        Row("`channels`, kept", KEEPS, workload("channels"), workload("channels")),
        Row("`__last__`: SUBSCRIBE with its message, and UNSUBSCRIBE", KEEPS, _last_messages, churn.channels),
        Row("`__since__`: pipelined to a live reader", KEEPS, _publish_with_ids, to_one),
        Row("`__since__`: a message of a catch-up", keeps_all, _catch_up, to_one),
        Row(f"`__group__`: pipelined to a group of {GROUP_MEMBERS}", ("--queue-groups", "yes"), to_group, to_one),
    ]


def _measure(bench: Bench, name: str, flags: Sequence[str], load: Load) -> Figures:
    with bench.start(name, *flags) as server:
        return load(bench, server)


def _publish_to(name: bytes, members: int, bench: Bench, server: Server) -> Figures:
    """Each of those who subscribe to `name` must get an equal share."""
    publish = _publishing([CHANNEL] * DEPTH, receivers=1)
    share = Exchange(b"", encode(b"message", name, PAYLOAD) * (DEPTH // members))
    with connect(server) as publisher, ExitStack() as stack:
        readers = [stack.enter_context(connect(server)) for _ in range(members)]
        for reader in readers:
            subscribing(server, b"", [name], held=0).over(reader)

        def step(_: int) -> None:
            publish.over(publisher)
            for reader in readers:
                share.over(reader)

        return repeat(bench, server, step, operations=DEPTH)


def _publish_with_ids(bench: Bench, server: Server) -> Figures:
    name = b"__since__:0:" + CHANNEL
    publish = _publishing([CHANNEL] * DEPTH, receivers=1)
    with connect(server) as publisher, connect(server) as reader:
        messages = _with_ids(name, _begin_epoch(publisher, reader))
        subscribing(server, b"", [name], held=0).followed_by(next(messages)).over(reader)

        def step(_: int) -> None:
            publish.over(publisher)
            Exchange(b"", b"".join(itertools.islice(messages, DEPTH))).over(reader)

        return repeat(bench, server, step, operations=DEPTH)


def _catch_up(bench: Bench, server: Server) -> Figures:
    name = b"__since__:0:" + CHANNEL
    with connect(server) as publisher, connect(server) as reader:
        messages = _with_ids(name, _begin_epoch(publisher, reader))
        _publishing([CHANNEL] * (CATCH_UP_MESSAGES - 1), receivers=0).over(publisher)
        kept = b"".join(itertools.islice(messages, CATCH_UP_MESSAGES))
        subscribe = subscribing(server, b"", [name], held=0).followed_by(kept)
        unsubscribe = churn.unsubscribing(server, b"", [name])

        def step(_: int) -> None:
            subscribe.over(reader)
            unsubscribe.over(reader)

        return repeat(bench, server, step, operations=CATCH_UP_MESSAGES)


def _last_messages(bench: Bench, server: Server) -> Figures:
    """As in the main table's row of SUBSCRIBE, an operation is one command."""
    channels = [b"app.%d.event" % number for number in range(DEPTH)]
    names = [b"__last__:" + channel for channel in channels]
    parts = [
        subscribing(server, b"", [name], held).followed_by(encode(b"message", name, PAYLOAD))
        for held, name in enumerate(names)
    ]
    subscribe = Exchange(b"".join(part.request for part in parts), b"".join(part.answer for part in parts))
    unsubscribe = churn.unsubscribing(server, b"", names)
    with connect(server) as connection:
        _publishing(channels, receivers=0).over(connection)

        def step(_: int) -> None:
            subscribe.over(connection)
            unsubscribe.over(connection)

        return repeat(bench, server, step, operations=2 * DEPTH)


def _fill(bench: Bench) -> Figures:
    with bench.start("aecast", *KEEPS, "--history-memory", HISTORY_MEMORY) as server, connect(server) as connection:
        for first in range(0, CHANNELS, CHANNELS_PER_WRITE):
            channels = [b"app.%d.event" % number for number in range(first, first + CHANNELS_PER_WRITE)]
            _publishing(channels, receivers=0, payload=CHANNEL_PAYLOAD).over(connection)
        # The figure means something only if messages are being kept.
        name = b"__last__:" + channels[0]
        last = encode(b"message", name, CHANNEL_PAYLOAD)
        subscribing(server, b"", [name], held=0).followed_by(last).over(connection)
        return memory_mib(server)


def _publishing(channels: Sequence[bytes], receivers: int, payload: bytes = PAYLOAD) -> Exchange:
    requests = b"".join(encode(b"PUBLISH", channel, payload) for channel in channels)
    return Exchange(requests, b":%d\r\n" % receivers * len(channels))


def _begin_epoch(publisher: socket.socket, reader: socket.socket) -> bytes:
    """Publishes the channel's first message, and returns the epoch of its ID."""
    _publishing([CHANNEL], receivers=0).over(publisher)
    reader.sendall(encode(b"SUBSCRIBE", b"__since__:0:" + CHANNEL) + encode(b"RESET"))
    with reader.makefile("rb") as replies:
        lines = list(itertools.takewhile(lambda line: line != b"+RESET\r\n", replies))
    if not lines or not lines[-1].endswith(b"-1 %b\r\n" % PAYLOAD):
        raise RunFailed(f"expected the first kept message, got {lines!r}")
    return lines[-1].partition(b"-")[0]


def _with_ids(name: bytes, epoch: bytes) -> Iterator[bytes]:
    return (encode(b"message", name, b"%b-%d %b" % (epoch, number, PAYLOAD)) for number in itertools.count(1))
