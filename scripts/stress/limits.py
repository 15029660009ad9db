"""Rows of stress.py about limits: on a subscriber's backlog, on unread replies, and on what a request may claim."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ..common.client import PATIENCE_SECONDS, Client, Unexpected, Word, encode
from .kit import KIB, MIB, Result, Row, Subject, Trial, mib, seconds_until

# Redis does not count a client's first 16 KiB, and a limit is crossed by a whole message.
HARD_LIMIT_SLACK_BYTES = 20 * KIB
SOFT_LIMIT = ("--client-output-buffer-limit", "pubsub 32mb 1mb 1")
ECHO_WORD = bytes(16 * KIB)
ECHO_REQUEST = encode("ECHO", ECHO_WORD)
ECHO_REPLY = b"$%d\r\n%s\r\n" % (len(ECHO_WORD), ECHO_WORD)
TRICKLED_BYTES = 2000


def hard_limit(subject: Subject) -> Result:
    limit, payload = 4 * MIB, bytes(KIB)
    frame_size = len(encode("message", "news", payload))
    with subject.start("--client-output-buffer-limit", f"pubsub {limit} 0 0") as trial:
        subscribers = [trial.client(narrow=True) for _ in range(4)]
        for subscriber in subscribers:
            subscriber.call("CLIENT", "SETNAME", "laggard")
            subscriber.subscribe("news")
        deliveries = 0
        for _ in range(2 * limit // frame_size):
            deliveries += trial.admin.publish("news", payload)
        if trial.admin.listeners("news"):
            return Result("not cut at twice the limit", met=False)
        # What still arrives had been taken by the kernel, and so was no backlog.
        arrived = sum(len(subscriber.read_to_end()[0]) for subscriber in subscribers)
        backlog = (deliveries * frame_size - arrived) // len(subscribers)
        counted, logged = trial.info("client_output_buffer_limit_disconnections"), trial.log().count("laggard")
    return Result(
        f"cut at {backlog // KIB} KiB; {logged} logged, {counted} counted",
        abs(backlog - limit) <= HARD_LIMIT_SLACK_BYTES and logged == counted == len(subscribers),
    )


def soft_limit(subject: Subject) -> Result:
    payload = bytes(2 * MIB)
    with subject.start(*SOFT_LIMIT) as trial:
        healthy = trial.subscriber("bursts", narrow=True)
        trial.subscriber("ignored", narrow=True)

        def burst() -> None:
            trial.admin.publish("bursts", payload)
            healthy.expect(encode("message", "bursts", payload))

        burst()
        trial.admin.publish("ignored", payload)
        cut_after = seconds_until(lambda: trial.admin.listeners("ignored") == 0, 5)
        # By now a clock that the first burst left running has run out.
        time.sleep(1.5)
        try:
            burst()
            spared = True
        except ConnectionError:
            spared = False
    stalled_fate = "kept" if cut_after is None else f"cut after {cut_after:.1f} s"
    return Result(
        f"stalled reader {stalled_fate}; healthy reader {'kept' if spared else 'cut'}",
        spared and cut_after is not None and 0.9 <= cut_after <= 2.2,
    )


def total_limit(subject: Subject) -> Result:
    payload, hogs = bytes(64 * KIB), [f"hog:{n}" for n in range(100)]
    with subject.start("--maxmemory-clients", "64mb") as trial:
        for channel in [*hogs, "slightly-behind"]:
            trial.subscriber(channel, narrow=True)
        healthy, protected = trial.subscriber("healthy"), trial.client(narrow=True)
        protected.call("CLIENT", "NO-EVICT", "on")
        protected.subscribe("protected")
        trial.admin.publish("protected", bytes(6 * MIB))
        trial.admin.publish("slightly-behind", bytes(128 * KIB))
        for _ in range(4 * MIB // len(payload)):
            for channel in [*hogs, "healthy"]:
                trial.admin.publish(channel, payload)
            healthy.expect(encode("message", "healthy", payload))
        cut = sum(trial.admin.listeners(channel) == 0 for channel in hogs)
        wronged = [name for name in ("healthy", "slightly-behind", "protected") if not trial.admin.listeners(name)]
        peak = trial.peak_growth()
    others = f"also cut: {', '.join(wronged)}" if wronged else "the others spared"
    return Result(f"{cut} cut, {others}; peak {mib(peak)}", 0 < cut < len(hogs) and not wronged and peak < 128 * MIB)


def never_reads(subject: Subject) -> Result:
    most = 512 * MIB // len(ECHO_REQUEST)
    with subject.start() as trial:
        client, sent = trial.client(), 0
        client.socket.settimeout(1)
        with suppress(TimeoutError):
            while sent < most:
                client.send(ECHO_REQUEST)
                sent += 1
        growth = trial.growth()
        if sent == most:
            return Result(f"still reading after {mib(sent * len(ECHO_REQUEST))}; grew {mib(growth)}", met=False)
        client.socket.settimeout(PATIENCE_SECONDS)
        for _ in range(sent):
            client.expect(ECHO_REPLY)
    return Result(f"stops reading, having grown {mib(growth)}; resumes", growth < 160 * MIB)


def write_then_read(subject: Subject) -> Result:
    count = 32 * MIB // len(ECHO_WORD)
    with subject.start() as trial:
        trial.admin.send(ECHO_REQUEST * count)
        trial.admin.expect(ECHO_REPLY * count)
    return Result("completes", met=True)


def empty_claims(subject: Subject) -> Result:
    claims = [b"*2\r\n$4\r\nECHO\r\n$500000000\r\n"] * 5 + [b"*2000000000\r\n"] * 5
    with subject.start() as trial:
        # Reserved pages are not resident until they are touched, so this row goes by virtual size.
        before = trial.memory("VmSize")
        for claim in claims:
            client = trial.client()
            client.send(b"PING\r\n" + claim)
            client.expect(b"+PONG\r\n")
        trial.admin.call("PING")
        reserved = trial.memory("VmSize") - before
    return Result(f"reserves {mib(reserved)}", reserved < MIB)


def refusals(subject: Subject) -> Result:
    def refusal_ms(client: Client, request: bytes) -> float:
        start = time.monotonic()
        with suppress(ConnectionError):
            client.send(request)
        client.read_to_end()
        return (time.monotonic() - start) * 1000

    with subject.start("--client-query-buffer-limit", "1mb") as trial:
        oversized = [b"*1\r\n$600000000\r\n", b"*1\r\n$100000000\r\n" + bytes(2 * MIB)]
        waits = [refusal_ms(trial.client(), request) for request in oversized]
        trial.admin.call("CONFIG", "SET", "requirepass", "sesame")
        waits += [refusal_ms(trial.client(), request) for request in (b"*11\r\n", b"*1\r\n$16385\r\n")]
    return Result(f"each closed within {max(waits):.0f} ms", max(waits) < 100)


def trickle_cpu_seconds(trial: Trial, client: Client, data: bytes) -> float:
    """The pause lets the server take each byte in a read of its own."""
    before = trial.cpu_seconds()
    for at in range(len(data)):
        client.send(data[at : at + 1])
        time.sleep(0.0001)
    return trial.cpu_seconds() - before


def byte_at_a_time(words: Callable[[], list[Word]], subject: Subject) -> Result:
    """Trickling all of it would take minutes. Time is linear if a late byte costs what an early one does."""
    request = encode(*words())
    head, middle, tail = request[:TRICKLED_BYTES], request[TRICKLED_BYTES:-TRICKLED_BYTES], request[-TRICKLED_BYTES:]
    with subject.start() as trial:
        client = trial.client()
        early = trickle_cpu_seconds(trial, client, head) / len(head)
        client.send(middle)
        if seconds_until(lambda: trial.info("total_net_input_bytes") >= len(request) - len(tail), 10) is None:
            raise Unexpected("the server stopped reading")
        late = trickle_cpu_seconds(trial, client, tail[:-1]) / len(tail[:-1])
        client.send(tail[-1:])
        client.reply()
    return Result(f"{early * 1e6:.0f} µs a byte at the start, {late * 1e6:.0f} µs at the end", late < 2 * early)


ROWS = [
    Row(
        "hard-limit",
        "Four stalled subscribers share messages under a hard limit of 4096 KiB",
        "cut within 20 KiB of the limit; each logged and counted",
        hard_limit,
    ),
    Row(
        "soft-limit",
        "A soft limit of 1 MiB for 1 s: one reader stalls, another drains two bursts of 2 MiB",
        "the first cut after 1 to 2 s; the second kept",
        soft_limit,
    ),
    Row(
        "total-limit",
        "`maxmemory-clients 64mb`, 100 separate 4 MiB backlogs",
        "healthy, slightly behind and NO-EVICT readers spared; under 128 MiB",
        total_limit,
    ),
    Row(
        "never-reads",
        "A client pipelines up to 512 MiB and never reads",
        "stops reading at 128 MiB of replies (under 160 MiB in all); resumes",
        never_reads,
    ),
    Row("write-then-read", "A client writes a 32 MiB pipeline, then reads", "completes", write_then_read),
    Row(
        "claims",
        "Five 500 MB strings and five requests of two billion arguments are declared, with no data",
        "reserves under 1 MiB",
        empty_claims,
    ),
    Row(
        "refusals",
        "Requests pass `proto-max-bulk-len`, `client-query-buffer-limit 1mb` and the limits before AUTH",
        "closed within 100 ms",
        refusals,
    ),
    Row(
        "trickle-bytes",
        "A 16 MiB request arrives a byte at a time",
        "linear: a late byte costs under twice an early one",
        partial(byte_at_a_time, lambda: ["PUBLISH", "news", bytes(16 * MIB)]),
    ),
    Row(
        "trickle-arguments",
        "200,000 arguments arrive a byte at a time",
        "linear: a late byte costs under twice an early one",
        partial(byte_at_a_time, lambda: ["PUBSUB", "NUMSUB", *["news"] * 200_000]),
    ),
]
