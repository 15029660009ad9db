"""Rows of stress.py about work that a crowd, a set of rules or overlapping patterns multiply."""

import resource
import selectors
import ssl
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from ..common import servers
from ..common.client import READ_BYTES, Client, Unexpected, confirmation, encode
from .kit import MIB, Result, Row, Stall, Subject, Trial, mib, seconds_until
from .scale import CROWD, ROOM_FOR_THE_CROWD, STALL_MS, channel_name

THIRTY_CHANNELS = [channel_name(n) for n in range(30)]
NO_STALL = f"no stall over {STALL_MS} ms"


def judged(stall: Stall, detail: str = "") -> Result:
    return Result(f"{stall}{detail}", stall.ms <= STALL_MS)


def read_promptly(owed: dict[Client, int]) -> None:
    """Reads from all the clients at once, until each has had the bytes that it is owed."""
    scrap = bytearray(READ_BYTES)
    with selectors.DefaultSelector() as selector:
        for client in owed:
            selector.register(client.socket, selectors.EVENT_READ, client)
        while selector.get_map():
            ready = selector.select(20)
            if not ready:
                raise Unexpected("messages are missing")
            for key, _ in ready:
                length = key.data.socket.recv_into(scrap)
                if length == 0:
                    raise Unexpected("a reader was cut")
                owed[key.data] -= length
                if owed[key.data] <= 0:
                    selector.unregister(key.fileobj)


def own_patterns(subject: Subject) -> Result:
    messages, payload = 500, bytes(900)
    with subject.start("--maxmemory", "256mb", "--maxmemory-clients", "128mb") as trial:
        resource.prlimit(trial.process.pid, resource.RLIMIT_AS, (1024 * MIB, 1024 * MIB))
        owed = {}
        for pattern in (f"[a{n}]*" for n in range(3000)):
            reader = trial.client()
            reader.call("PSUBSCRIBE", pattern)
            owed[reader] = messages * len(encode("pmessage", pattern, "a", payload))
        trial.admin.send(encode("PUBLISH", "a", payload) * messages)
        read_promptly(owed)
        peak = trial.memory("VmHWM")
    return Result(f"all served; peak {mib(peak)}", peak < 256 * MIB)


def client_hello() -> bytes:
    outgoing = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_ecdh_curve("prime256v1")
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="stress").do_handshake()
    return outgoing.read()


def hellos(subject: Subject) -> Result:
    port = servers.free_port()
    with tempfile.TemporaryDirectory() as folder:
        request = "openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=stress -keyout key -out certificate"
        subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
        identity = ["--tls-cert-file", f"{folder}/certificate", "--tls-key-file", f"{folder}/key"]
        with subject.start("--tls-port", str(port), "--tls-auth-clients", "no", *identity) as trial:
            greetings = {trial.client(port=port): client_hello() for _ in range(300)}
            with trial.bystander() as stall:
                for client, hello in greetings.items():
                    client.send(hello)
                read_promptly(dict.fromkeys(greetings, 1000))
    return judged(stall)


def deploy(subject: Subject) -> Result:
    request = encode("SUBSCRIBE", *THIRTY_CHANNELS)
    owed = sum(len(confirmation("subscribe", name, count)) for count, name in enumerate(THIRTY_CHANNELS, 1))
    with subject.start(*ROOM_FOR_THE_CROWD) as trial:
        clients = [trial.client() for _ in range(CROWD)]
        clients[-1].call("PING")
        with trial.bystander() as stall:
            for client in clients:
                client.send(request)
            read_promptly(dict.fromkeys(clients, owed))
    return judged(stall)


def presence(subject: Subject) -> Result:
    if subject.name != "aecast":
        return Result("no such setting", met=None)
    events = ["__pubsub__:occupied", "__pubsub__:vacated"]
    channels = [channel_name(n) for n in range(20_000)]
    owed = sum(len(encode("message", event, channel)) for event in events for channel in channels)
    request = encode("SUBSCRIBE", *channels)
    with subject.start("--notify-pubsub-events", "yes") as trial:
        listeners = [trial.subscriber(*events) for _ in range(2000)]
        with trial.bystander() as stall:
            client = trial.client()
            client.send(request)
            client.read_through(confirmation("subscribe", channels[-1], len(channels)))
            client.close()
            read_promptly(dict.fromkeys(listeners, owed))
    return judged(stall)


def gather_crowd(trial: Trial, *login: str) -> None:
    for _ in range(CROWD):
        client = trial.client()
        if login:
            client.call("AUTH", *login)
        client.subscribe(*THIRTY_CHANNELS)


def crowd_killed(subject: Subject) -> Result:
    with subject.start(*ROOM_FOR_THE_CROWD) as trial:
        gather_crowd(trial)
        with trial.bystander() as stall:
            trial.admin.call("CLIENT", "KILL", "TYPE", "pubsub")
            if seconds_until(lambda: trial.admin.listeners(THIRTY_CHANNELS[-1]) == 0, 30) is None:
                raise Unexpected("subscribers remain after 30 s")
    return judged(stall)


def rules(count: int) -> list[str]:
    """Half are told apart by their beginnings, and half are not. Only the last allows our channels."""
    return [f"&tenant:{n}:*" if n % 2 else f"&*:tenant:{n}" for n in range(count - 1)] + ["&*hannel:*"]


def acl_reloaded(subject: Subject) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "users.acl")
        path.write_text(f"user default on nopass &* +@all\nuser app on nopass +@all {' '.join(rules(100))}\n")
        with subject.start("--aclfile", str(path), *ROOM_FOR_THE_CROWD) as trial:
            gather_crowd(trial, "app", "any")
            with trial.bystander() as stall:
                trial.admin.call("ACL", "LOAD")
            if trial.admin.listeners(THIRTY_CHANNELS[0]) != CROWD:
                raise Unexpected("subscribers were closed")
    return judged(stall)


def user_with(trial: Trial, channel_rules: list[str]) -> Client:
    trial.admin.call("ACL", "SETUSER", "app", "on", "nopass", "+@all", *channel_rules)
    client = trial.client()
    client.call("AUTH", "app", "any")
    return client


def many_rules(subject: Subject) -> Result:
    pipeline = b"".join(encode("PUBLISH", channel_name(n), "hello") for n in range(10_000))
    with subject.start() as trial:
        client = user_with(trial, rules(5000))
        with trial.bystander() as stall:
            client.send(pipeline)
            client.expect(b":0\r\n" * 10_000)
    return judged(stall)


def many_names(subject: Subject) -> Result:
    channels = [channel_name(n) for n in range(200_000)]
    request = encode("SUBSCRIBE", *channels)
    with subject.start() as trial:
        client = user_with(trial, rules(100))
        with trial.bystander() as stall:
            client.send(request)
            client.read_through(confirmation("subscribe", channels[-1], len(channels)))
    return judged(stall)


def near_miss(subject: Subject) -> Result:
    if subject.name != "aecast":
        return Result("not tried", met=None)
    refusals = 0
    with subject.start() as trial, trial.bystander() as stall:
        # The second pair is the dearest that is not refused.
        for classes, length in [(250_000, 1_000_000), (4000, 120_000), (4000, 1_000_000)]:
            try:
                trial.client().call("PSUBSCRIBE", "*" + "[ab]" * classes + "c*")
                trial.admin.publish("a" * length, b"hello")
            except Unexpected as refusal:
                refusals += "long" in str(refusal)
    return Result(f"{stall}; refused", stall.ms <= STALL_MS and refusals == 2)


def spared_client(subject: Subject) -> Result:
    if subject.name != "aecast":
        return Result("not tried", met=None)

    def cpu_us_per_ping(trial: Trial) -> float:
        before = trial.cpu_seconds()
        for _ in range(20_000):
            trial.admin.call("PING")
        return (trial.cpu_seconds() - before) / 20_000 * 1e6

    with subject.start("--maxmemory-clients", "8mb", *ROOM_FOR_THE_CROWD) as trial:
        for _ in range(CROWD):
            trial.client()
        spared = trial.client(narrow=True)
        spared.call("CLIENT", "NO-EVICT", "ON")
        spared.subscribe("news")
        usual = cpu_us_per_ping(trial)
        for _ in range(12):
            trial.admin.publish("news", bytes(MIB))
        over = cpu_us_per_ping(trial)
        if trial.admin.listeners("news") != 1:
            raise Unexpected("the NO-EVICT client was cut")
    return Result(f"{usual:.1f} µs a PING before, {over:.1f} µs after", over < 1.5 * usual)


def idle_on_two_channels(subject: Subject) -> Result:
    with subject.start(*ROOM_FOR_THE_CROWD) as trial:
        subscribers = [trial.subscriber("news", f"user:{n}") for n in range(CROWD)]
        trial.admin.publish("news", bytes(128))
        for subscriber in subscribers:
            subscriber.expect(encode("message", "news", bytes(128)))
        time.sleep(2)
        each = trial.growth() / CROWD
    return Result(f"{each:.0f} B each", each < 1024)


ROWS = [
    Row(
        "idle-two",
        "10,000 idle subscribers of a shared channel and one of their own",
        "under 1024 B each",
        idle_on_two_channels,
    ),
    Row(
        "own-patterns",
        "3000 readers with a pattern each, all matching 500 pipelined messages of 900 B, in 1 GiB of address space",
        "all served, in under 256 MiB",
        own_patterns,
    ),
    Row("hellos", "300 TLS hellos at once, RSA-2048", NO_STALL, hellos),
    Row("deploy", "10,000 clients each subscribe to 30 channels at once", NO_STALL, deploy),
    Row("presence", "2000 listeners hear a client of 20,000 channels come and go", NO_STALL, presence),
    Row("kill", "`CLIENT KILL TYPE pubsub` on 10,000 subscribers of 30 channels", NO_STALL, crowd_killed),
    Row("acl-load", "`ACL LOAD` of 100 glob rules, with the same subscribers", NO_STALL, acl_reloaded),
    Row("acl-publish", "A user with 5000 glob rules pipelines 10,000 publishes", NO_STALL, many_rules),
    Row("acl-subscribe", "A user with 100 glob rules names 200,000 channels in one SUBSCRIBE", NO_STALL, many_names),
    Row("near-miss", "A 1 MB pattern of classes, and a 1 MB channel that nearly fits", NO_STALL, near_miss),
    Row(
        "no-evict",
        "A NO-EVICT client is over `maxmemory-clients`, among 10,000 idle ones",
        "a PING costs under 1.5 times as much",
        spared_client,
    ),
]
