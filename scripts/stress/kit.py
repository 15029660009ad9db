"""What the rows of `make stress` are made of: results, gauges on a server's process, and the bystander."""

import multiprocessing
import os
import re
import socket
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection as Pipe
from pathlib import Path

from ..common import servers
from ..common.client import HOST, PATIENCE_SECONDS, Client, Unexpected

KIB = 1024
MIB = 1024 * KIB
PING_INTERVAL_SECONDS = 0.001
# Linux's value, which the socket module does not export.
SO_TIMESTAMPNS = 35
TIMESPEC = struct.Struct("ll")


@dataclass(frozen=True)
class Result:
    """What was seen, and whether that meets the target; None if the row could not run."""

    text: str
    met: bool | None


@dataclass
class Stall:
    """Filled in when the bystander stops watching."""

    ms: float = float("inf")

    def __str__(self) -> str:
        return f"{self.ms:.1f} ms stall"


class Trial:
    """A running server, the clients made for it, and gauges that read its process from outside."""

    def __init__(self, server: servers.Server, cleanup: ExitStack) -> None:
        self.server = server
        self.process = server.process
        self._cleanup = cleanup
        self._proc = Path(f"/proc/{server.process.pid}")
        self.admin = self.client()
        self.admin.call("PING")
        self._resident_at_start = self.memory("VmRSS")

    def client(self, *, narrow: bool = False, host: str = HOST, port: int | None = None) -> Client:
        client = Client((host, port or self.server.port), narrow=narrow)
        self._cleanup.callback(client.close)
        return client

    def subscriber(self, *channels: str, narrow: bool = False) -> Client:
        client = self.client(narrow=narrow)
        client.subscribe(*channels)
        return client

    def memory(self, field: str) -> int:
        return int(field_of(self._proc.joinpath("status").read_text(), field)) * KIB

    def growth(self) -> int:
        return self.memory("VmRSS") - self._resident_at_start

    def peak_growth(self) -> int:
        return self.memory("VmHWM") - self._resident_at_start

    def cpu_seconds(self) -> float:
        """From the scheduler's own count, in nanoseconds: the ticks in /proc/PID/stat are too coarse."""
        return sum(int(task.read_text().split()[0]) for task in self._proc.glob("task/*/schedstat")) / 1e9

    def cpu_percent(self, seconds: float) -> float:
        before = self.cpu_seconds()
        time.sleep(seconds)
        return 100 * (self.cpu_seconds() - before) / seconds

    def descriptors(self) -> int:
        return len(os.listdir(self._proc / "fd"))

    def info(self, field: str) -> int:
        return int(field_of(self.admin.call("INFO").decode(), field))

    def log(self) -> str:
        return self.server.log.read_text(errors="replace")

    @contextmanager
    def bystander(self) -> Iterator[Stall]:
        """Pings from a process of its own for the length of the block."""
        # A forked process would hold the load's sockets open.
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_keep_pinging, args=(self.server.port, theirs), daemon=True)
        process.start()
        theirs.close()
        stall = Stall()
        try:
            ours.recv()
            yield stall
            ours.send("stop")
            stall.ms = ours.recv()
        except EOFError:
            raise Unexpected("the bystander lost its connection") from None
        finally:
            process.kill()
            process.join()


@dataclass(frozen=True)
class Subject:
    """A kind of server, and the core that it gets."""

    name: str
    cpu: int

    @contextmanager
    def start(self, *flags: str, address_space: int | None = None) -> Iterator[Trial]:
        running = servers.running(self.name, *flags, cpu=self.cpu, address_space=address_space)
        with running as server, ExitStack() as cleanup:
            yield Trial(server, cleanup)


@dataclass(frozen=True)
class Row:
    name: str
    situation: str
    target: str
    measure: Callable[[Subject], Result]


def _keep_pinging(port: int, pipe: Pipe) -> None:
    """Reports the longest wait in milliseconds.

    A wait ends when the kernel stamps the reply's arrival, not when this process gets to read it, so the load
    that shares its core adds nothing to the figure.
    """
    with socket.create_connection((HOST, port), PATIENCE_SECONDS) as connection:
        connection.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)

        def ping() -> list[tuple[int, int, bytes]]:
            connection.sendall(b"PING\r\n")
            reply, stamps, _, _ = connection.recvmsg(64, socket.CMSG_SPACE(TIMESPEC.size))
            if reply != b"+PONG\r\n":
                raise Unexpected(f"the bystander got {reply!r}")
            return stamps

        # The kernel turns stamping on in the background.
        while not ping():
            time.sleep(PING_INTERVAL_SECONDS)
        pipe.send("ready")
        longest_ns, stopping = 0, False
        while not stopping:
            stopping = pipe.poll(PING_INTERVAL_SECONDS)
            sent_ns = time.time_ns()
            seconds, nanoseconds = TIMESPEC.unpack(ping()[0][2])
            longest_ns = max(longest_ns, seconds * 10**9 + nanoseconds - sent_ns)
        pipe.send(longest_ns / 1e6)


def field_of(text: str, field: str) -> str:
    """The value on a `field: value` line, as in INFO and /proc."""
    found = re.search(rf"^{field}:\s*(\S+)", text, re.MULTILINE)
    if found is None:
        raise Unexpected(f"the server shows no {field}")
    return found[1]


def seconds_until(condition: Callable[[], bool], limit: float) -> float | None:
    """How long `condition` took to come true, or None if it has not within `limit`."""
    start = time.monotonic()
    while not condition():
        if time.monotonic() - start > limit:
            return None
        time.sleep(0.01)
    return time.monotonic() - start


def mib(size: float) -> str:
    return f"{size / MIB:.1f} MiB"
