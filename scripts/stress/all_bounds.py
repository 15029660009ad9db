"""Rows in which a relay of 512 MiB, with TLS, pass-through and history, is at every bound at once."""

import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ..common import servers
from ..common.certificate import make_certificate
from ..common.client import Client, Unexpected, connect, encode
from .kit import KIB, Result, Row, Subject, Trial, mib
from .memory import ADDRESS_SPACE, Site, exchange, publish_in_rounds, together, witnessed

# What the server counts for a session of TLS 1.2.
SESSION_BYTES = 16 * KIB
HANDSHAKES_AT_ONCE = 32
# The first so many readers of history get messages.
READERS = 30


def bound(trial: Trial, name: str) -> int:
    return trial.info(f"relay_memory_bound_{name}")


def fill_history(site: Site) -> None:
    """Under `history-store upstream` a relay keeps messages only for readers, so these channels have one."""
    payload = bytes(4000)
    count = bound(site.trial, "history") // len(payload)
    channels = [f"kept:{n % READERS}:{n // READERS}" for n in range(count)]
    publish_in_rounds(site, channels, payload, rounds=1)


def fill_subscriptions(site: Site) -> None:
    """With readers of history, which cost the most."""
    for number in range(5000):
        names = [f"__since__:0:kept:{number}:{n}" for n in range(1000)]
        try:
            site.client().exchange([("SUBSCRIBE", *names)], replies=len(names))
        except (ConnectionError, Unexpected):
            return
    raise Unexpected("no subscription was refused")


def fill_tls(trial: Trial, port: int, context: ssl.SSLContext) -> None:
    def open_session(earlier: ssl.SSLSession | None) -> ssl.SSLSession | None:
        client = trial.client(port=port)
        client.socket = secure = context.wrap_socket(client.socket, server_hostname="localhost", session=earlier)
        return secure.session

    # Resuming is quicker. The last handshakes need more room than their sessions.
    with ThreadPoolExecutor(HANDSHAKES_AT_ONCE) as pool:
        count = bound(trial, "tls") // SESSION_BYTES - 4 * HANDSHAKES_AT_ONCE
        list(pool.map(open_session, [open_session(None)] * count))


def fill_clients(site: Site) -> None:
    """Subscribers stall, some of them under NO-EVICT, which lets them hold more on top of the bound."""
    channels = [f"slow:{n}" for n in range(60)]
    for number, channel in enumerate(channels):
        client = site.client(narrow=True)
        client.call("CLIENT", "NO-EVICT", "on" if number % 3 == 0 else "off")
        client.subscribe(channel)
    publish_in_rounds(site, channels, bytes(70_000), rounds=100)


def burst(site: Site, upstream: Client) -> int:
    """The upstream sends more than the read buffer holds, while the largest messages come from clients.

    Returns the most that the buffer was seen to hold.
    """
    trial = site.trial
    room = bound(trial, "upstream")
    large = encode("PUBLISH", "large", bytes(bound(trial, "argument") - KIB))
    publishers = [site.client() for _ in range(20)]
    script = "local text = ('x'):rep(64) for _ = 1, ARGV[1] do redis.call('PUBLISH', 'kept:0', text) end return 0"
    upstream.call("EVAL", script, "0", str(2 * room // 100))
    most = 0
    with ThreadPoolExecutor(1) as pool:
        publishing = pool.submit(together, publishers, partial(exchange, large, b":0\r\n"))
        while not publishing.done():
            most = max(most, trial.info("upstream_read_buffer_bytes"))
    return most


def all_bounds(store: str, subject: Subject) -> Result:
    if subject.name != "aecast":
        return Result("no relay", met=None)
    certificate, key = make_certificate()
    context = ssl.create_default_context(cafile=certificate)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    tls_port = servers.free_port()
    flags = ["--tls-port", str(tls_port), "--tls-auth-clients", "no"]
    flags += ["--tls-cert-file", str(certificate), "--tls-key-file", str(key)]
    flags += ["--history", "kept:* 100000 600", "--history-store", store, "--upstream-passthrough", "yes"]
    with (
        servers.running("redis", "--client-output-buffer-limit", "pubsub 0 0 0") as redis,
        subject.start("--upstream", f"redis://127.0.0.1:{redis.port}", *flags, address_space=ADDRESS_SPACE) as trial,
    ):
        site = Site(trial, None, trial.server.port)
        try:
            with witnessed(site), connect(redis.port) as upstream:
                fill_tls(trial, tls_port, context)
                fill_subscriptions(site)
                fill_clients(site)
                fill_history(site)
                buffered = burst(site, upstream)
        except (OSError, Unexpected) as error:
            time.sleep(0.2)
            return Result(f"failed ({error})" if trial.process.poll() is None else "died", met=False)
        peaks = f"peak {mib(trial.peak_growth())}, or {mib(trial.memory('VmPeak'))} of addresses"
        # A burst that left the buffer half empty has not tried its bound.
        return Result(f"{peaks}; {mib(buffered)} buffered", met=buffered > bound(trial, "upstream") / 2)


TARGET = "it runs on, a subscriber loses nothing, and the read buffer fills"
SITUATION = "In 512 MiB: a relay with TLS, pass-through and `history-store {}` is at every bound at once"
ROWS = [
    Row(f"memory-all-{store}", SITUATION.format(store), TARGET, partial(all_bounds, store))
    for store in ("memory", "upstream")
]
