"""Rows of stress.py about things going wrong: shutdowns, vanished hosts, no descriptors, and broken peers."""

import ctypes
import os
import random
import resource
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from ..common import servers
from ..common.client import HOST, Client, Unexpected, encode
from .kit import KIB, Result, Row, Subject, Trial, seconds_until

QUEUED = 400
QUEUED_PAYLOAD = bytes(16 * KIB)
CLONE_NEWNET = 0x40000000
# Documentation addresses, which exist only inside the two namespaces that the row makes.
SERVER_ADDRESS, SUBSCRIBER_ADDRESS = "192.0.2.1", "192.0.2.2"
KEEPALIVE_SECONDS = 3
HANDSHAKE_PATIENCE_SECONDS = 10

Step = Callable[[Trial], None]


def terminate(trial: Trial) -> None:
    trial.process.terminate()


def shutdown(trial: Trial, *options: str) -> None:
    with suppress(ConnectionError):
        trial.admin.send(encode("SHUTDOWN", *options))


def queue_for_a_slow_reader(trial: Trial) -> Client:
    reader = trial.subscriber("news", narrow=True)
    for _ in range(QUEUED):
        trial.admin.publish("news", QUEUED_PAYLOAD)
    return reader


def seconds_to_exit(trial: Trial, limit: float) -> float | None:
    return seconds_until(lambda: trial.process.poll() is not None, limit)


def drains(stop: Step, subject: Subject) -> Result:
    with subject.start() as trial:
        reader = queue_for_a_slow_reader(trial)
        stop(trial)
        time.sleep(0.5)
        # A socket that is closed with this unread is reset, which destroys what is still on its way.
        with suppress(ConnectionError):
            reader.send(encode("PING"))
        data, was_reset = reader.read_to_end()
        reader.close()
        seconds_to_exit(trial, 5)
        status = trial.process.returncode
    delivered = data.count(encode("message", "news", QUEUED_PAYLOAD))
    return Result(
        f"{delivered} delivered; {'reset' if was_reset else 'closed'}; exit status {status}",
        delivered == QUEUED and not was_reset and status == 0,
    )


def wait_ends(subject: Subject) -> Result:
    def exit_after(hurry: Step, *flags: str) -> float:
        with subject.start(*flags) as trial:
            queue_for_a_slow_reader(trial)
            start = time.monotonic()
            terminate(trial)
            seconds_to_exit(trial, 0.5)
            hurry(trial)
            seconds_to_exit(trial, 12)
            return time.monotonic() - start

    patient = ["--shutdown-stall-timeout", "0"] if subject.name == "aecast" else []
    timeout = exit_after(lambda _: None, "--shutdown-timeout", "2", *patient)
    second_signal, now = exit_after(terminate), exit_after(lambda trial: shutdown(trial, "NOW"))
    return Result(
        f"exits after {timeout:.1f} s, {second_signal:.1f} s and {now:.1f} s",
        1.9 <= timeout < 3 and 0.5 <= second_signal < 1.5 and 0.5 <= now < 1.5,
    )


def dead_reader(subject: Subject) -> Result:
    def exit_after(dead_seconds: float) -> float | None:
        with subject.start() as trial:
            queue_for_a_slow_reader(trial)
            time.sleep(dead_seconds)
            terminate(trial)
            return seconds_to_exit(trial, 12)

    lately, long_ago = exit_after(0), exit_after(3)
    if lately is None or long_ago is None:
        raise Unexpected("the server did not exit")
    return Result(f"exits after {lately:.1f} s and {long_ago:.1f} s", 1.5 < lately < 3 and long_ago < 0.5)


def enter_new_network() -> int:
    """Moves this thread, and all that it starts, into a network namespace that ends with them. Returns its id."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return threading.get_native_id()


def ip(*commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def vanished_host(subject: Subject) -> Result:
    """Each of two threads is a host, and a veth pair joins them. The machine's own network is not touched."""
    if shutil.which("ip") is None:
        return Result("needs `ip`, from iproute2", met=None)
    with ThreadPoolExecutor(1) as server_host, ThreadPoolExecutor(1) as subscriber_host:
        try:
            server_host.submit(enter_new_network).result()
            far_network = subscriber_host.submit(enter_new_network).result()
        except OSError as error:
            return Result(f"cannot make a network namespace: {error.strerror}", met=None)
        near = [f"link add near type veth peer name far netns {far_network}", "link set lo up", "link set near up"]
        server_host.submit(ip, *near, f"address add {SERVER_ADDRESS}/24 dev near").result()
        subscriber_host.submit(ip, "link set far up", f"address add {SUBSCRIBER_ADDRESS}/24 dev far").result()
        return server_host.submit(trickle_to_a_vanishing_host, subject, subscriber_host).result()


def trickle_to_a_vanishing_host(subject: Subject, host: ThreadPoolExecutor) -> Result:
    def nobody_hears() -> bool:
        time.sleep(0.1)
        return trial.admin.publish("news", b"tick") == 0

    flags = ["--bind", HOST, SERVER_ADDRESS, "--protected-mode", "no", "--tcp-keepalive", str(KEEPALIVE_SECONDS)]
    with subject.start(*flags) as trial:
        host.submit(trial.client, host=SERVER_ADDRESS).result().subscribe("news")
        # Without its address the host drops every packet in silence, while the link stays up.
        host.submit(ip, "address flush dev far").result()
        watched = 4 * KEEPALIVE_SECONDS
        seconds = seconds_until(nobody_hears, watched)
    if seconds is None:
        return Result(f"still kept after {watched} s", met=False)
    return Result(f"dropped after {seconds:.1f} s", seconds <= 2.5 * KEEPALIVE_SECONDS)


def out_of_descriptors(subject: Subject) -> Result:
    with subject.start() as trial:
        limits = resource.prlimit(trial.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(trial.process.pid, resource.RLIMIT_NOFILE, (trial.descriptors() + 10, limits[1]))
        logged_before = trial.server.log.stat().st_size
        clients = [trial.client() for _ in range(30)]
        cpu = trial.cpu_percent(2)
        logged = trial.server.log.stat().st_size - logged_before
        # Descriptors are to be had again, but no new connection comes to wake the listener.
        resource.prlimit(trial.process.pid, resource.RLIMIT_NOFILE, limits)
        start = time.monotonic()
        clients[-1].call("PING")
        seconds = time.monotonic() - start
    return Result(
        f"{cpu:.1f}% CPU and {logged:,} B of log in 2 s; recovers in {seconds:.1f} s",
        cpu < 5 and 0 < logged < KIB and seconds < 2,
    )


def limits_at_start(subject: Subject) -> tuple[int, int, str]:
    """The server's `maxclients`, descriptor limit and log."""
    with subject.start() as trial:
        return trial.info("maxclients"), resource.prlimit(trial.process.pid, resource.RLIMIT_NOFILE)[0], trial.log()


def low_descriptor_limit(subject: Subject) -> Result:
    def start_with(soft: int, hard: int) -> tuple[int, int, str]:
        # A hard limit cannot be raised again, so it is lowered in a process made for that.
        with ProcessPoolExecutor(1) as child:
            child.submit(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard)).result()
            return child.submit(limits_at_start, subject).result()

    _, raised, _ = start_with(256, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    maxclients, limit, log = start_with(256, 256)
    said = "maxclients" in log
    return Result(
        f"soft limit raised to {raised}; `maxclients` lowered to {maxclients}, {'logged' if said else 'in silence'}",
        raised > 10_000 and maxclients < limit and said,
    )


def broken_peers(subject: Subject) -> Result:
    rounds, noise = 300, random.Random(1)
    with subject.start() as trial:
        witness = trial.subscriber("news")
        descriptors = trial.descriptors()
        for n in range(rounds):
            payload = noise.randbytes(64 * KIB)
            half_reader, half_writer, babbler = trial.subscriber("news", narrow=True), trial.client(), trial.client()
            half_writer.send(encode("PUBLISH", "news", payload)[: noise.randrange(len(payload))])
            babbler.send(noise.randbytes(KIB))
            trial.admin.send(encode("PUBLISH", "news", payload))
            if n % 10 == 0:
                trial.process.send_signal(signal.SIGSTOP)
                time.sleep(0.01)
                trial.process.send_signal(signal.SIGCONT)
            trial.admin.reply()
            half_reader.read(100)
            for client in (half_reader, half_writer, babbler):
                client.close()
            witness.expect(encode("message", "news", payload))
        seconds_until(lambda: trial.descriptors() == descriptors, 5)
        leaked = trial.descriptors() - descriptors
    return Result(f"a witness gets all {rounds} messages; {leaked} descriptors leak", leaked == 0)


def endless_handshakes(subject: Subject) -> Result:
    port, watched = servers.free_port(), HANDSHAKE_PATIENCE_SECONDS + 2
    with tempfile.TemporaryDirectory() as folder:
        request = "openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=stress -keyout key -out certificate"
        subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
        identity = ["--tls-cert-file", f"{folder}/certificate", "--tls-key-file", f"{folder}/key"]
        with subject.start("--tls-port", str(port), "--tls-auth-clients", "no", *identity) as trial:
            descriptors = trial.descriptors()
            # Half say nothing, and half begin a handshake record that they never finish.
            openings = [b"", b"\x16\x03\x01\x02\x00\x01"] * 50
            for opening in openings:
                trial.client(port=port).send(opening)
            if seconds_until(lambda: trial.descriptors() == descriptors + len(openings), 5) is None:
                raise Unexpected("the connections were not all accepted")
            trial.admin.call("PING")
            seconds = seconds_until(lambda: trial.descriptors() == descriptors, watched)
    if seconds is None:
        return Result(f"still open after {watched} s", met=False)
    return Result(f"closed after {seconds:.1f} s", met=True)


ROWS = [
    Row(
        "sigterm",
        "SIGTERM with 400 messages queued for a slow reader, which sends a PING",
        "all delivered; no reset",
        partial(drains, terminate),
    ),
    Row("shutdown", "The same with SHUTDOWN", "all delivered; no reset", partial(drains, shutdown)),
    Row(
        "shutdown-wait",
        "The reader never reads: `shutdown-timeout 2`; a second signal after 0.5 s; SHUTDOWN NOW after 0.5 s",
        "waits, and each ends the wait within 1 s",
        wait_ends,
    ),
    Row(
        "shutdown-stall",
        "SIGTERM, with a reader that has just stopped, and with one that stopped 3 s before",
        "waits 2 s from the reader's last progress",
        dead_reader,
    ),
    Row(
        "vanished",
        "A subscriber's host vanishes while messages trickle to it, with `tcp-keepalive 3`",
        "dropped within about twice that (7.5 s)",
        vanished_host,
    ),
    Row(
        "emfile",
        "`accept` fails for lack of descriptors",
        "under 5% CPU; a warning, under 1 KiB of log; recovers in 2 s",
        out_of_descriptors,
    ),
    Row(
        "low-limit",
        "The server starts with a soft, then a hard, limit of 256 descriptors",
        "raises the limit, or lowers `maxclients` and says so",
        low_descriptor_limit,
    ),
    Row(
        "broken-peers",
        "Resets in mid-message, SIGSTOP and SIGCONT, random bytes",
        "the others see nothing; no descriptor leaks",
        broken_peers,
    ),
    Row("handshake", "100 TLS handshakes never end", "closed at `tls-handshake-timeout` (10 s)", endless_handshakes),
]
