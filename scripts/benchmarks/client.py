"""A RESP client for the measurements that aecast-benchmark does not make."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BufferedReader

from .harness import RunFailed

TIMEOUT_SECONDS = 30
# Few enough to fit the socket buffers, since nothing is read while they are written.
COMMANDS_PER_WRITE = 500
NARROW_WINDOW_BYTES = 4096
ETHERNET_SEGMENT_BYTES = 1460

Command = Sequence[bytes]


class Client:
    def __init__(self, connection: socket.socket, replies: BufferedReader) -> None:
        self._connection = connection
        self._replies = replies

    def call(self, *command: bytes) -> int:
        return self.pipeline([command])

    def pipeline(self, commands: Sequence[Command]) -> int:
        """Runs commands whose replies end in a count, such as PUBLISH and SUBSCRIBE, and returns the last count."""
        count = 0
        for first in range(0, len(commands), COMMANDS_PER_WRITE):
            batch = commands[first : first + COMMANDS_PER_WRITE]
            count = self.exchange(batch, len(batch))
        return count

    def exchange(self, commands: Sequence[Command], replies: int) -> int:
        """Sends the commands in one write, reads that many replies, and returns the last count."""
        self._connection.sendall(b"".join(map(encode, commands)))
        return [self._read_count() for _ in range(replies)][-1]

    def _read_count(self) -> int:
        while not (line := self._replies.readline()).startswith(b":"):
            if line.startswith(b"$"):
                self._replies.read(int(line[1:]) + 2)
            elif not line.startswith(b"*"):
                raise RunFailed(f"the server answered {line!r}" if line else "the server closed the connection")
        return int(line[1:])


def encode(command: Command) -> bytes:
    return b"*%d\r\n" % len(command) + b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in command)


@contextmanager
def connect(port: int, narrow: bool = False) -> Iterator[Client]:
    """On loopback the kernel holds megabytes for a client that does not read. For a `narrow` one it holds little."""
    with socket.socket() as connection:
        if narrow:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, NARROW_WINDOW_BYTES)
            # The server's send buffer is sized by the segment.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, ETHERNET_SEGMENT_BYTES)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        connection.settimeout(TIMEOUT_SECONDS)
        connection.connect(("127.0.0.1", port))
        with connection.makefile("rb") as replies:
            yield Client(connection, replies)


def expect(count: int, expected: int, what: str) -> None:
    if count != expected:
        raise RunFailed(f"{what}: expected {expected}, got {count}")
