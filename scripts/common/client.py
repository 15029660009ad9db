"""A small blocking RESP2 client, which can also read slowly, not at all, or hang up rudely."""

import socket
import struct
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing

HOST = "127.0.0.1"
# No single read or write waits longer.
PATIENCE_SECONDS = 20
READ_BYTES = 256 * 1024
# With these the kernel holds only some tens of KiB, so what a client does not read stays in the server.
NARROW_BUFFER_BYTES = 4096
NARROW_SEGMENT_BYTES = 536
# Few enough to fit the socket buffers, since nothing is read while they are written.
COMMANDS_PER_WRITE = 500

Word = str | bytes
Command = Sequence[Word]


class Unexpected(Exception):
    """The server said something that the script does not allow for."""


def encode(*words: Word) -> bytes:
    """An array of bulk strings, which is the form of both a request and a delivered message."""
    parts = [word.encode() if isinstance(word, str) else word for word in words]
    return b"*%d\r\n" % len(parts) + b"".join([b"$%d\r\n%s\r\n" % (len(part), part) for part in parts])


def confirmation(kind: str, channel: str, count: int) -> bytes:
    return f"*3\r\n${len(kind)}\r\n{kind}\r\n${len(channel)}\r\n{channel}\r\n:{count}\r\n".encode()


class Client:
    def __init__(self, address: tuple[str, int], *, narrow: bool = False) -> None:
        self.socket = socket.socket()
        self.socket.settimeout(PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Closing resets the connection, so thousands of clients leave no ports in TIME_WAIT.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if narrow:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, NARROW_BUFFER_BYTES)
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, NARROW_SEGMENT_BYTES)
        self.socket.connect(address)
        self._unread = bytearray()

    def close(self) -> None:
        """Hangs up with a reset."""
        self.socket.close()

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)

    def _fill(self) -> None:
        data = self.socket.recv(READ_BYTES)
        if not data:
            raise ConnectionError("the server closed the connection")
        self._unread += data

    def read(self, size: int) -> bytes:
        while len(self._unread) < size:
            self._fill()
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data

    def read_through(self, ending: bytes) -> bytes:
        searched = 0
        while (at := self._unread.find(ending, searched)) < 0:
            searched = max(0, len(self._unread) - len(ending))
            self._fill()
        return self.read(at + len(ending))

    def read_to_end(self) -> tuple[bytes, bool]:
        """All that arrives until the server hangs up, and whether it did so with a reset."""
        try:
            while True:
                self._fill()
        except ConnectionError as error:
            return self.read(len(self._unread)), isinstance(error, (ConnectionResetError, BrokenPipeError))

    def expect(self, expected: bytes) -> None:
        if (data := self.read(len(expected))) != expected:
            raise Unexpected(f"expected {expected[:60]!r}..., got {data[:60]!r}...")

    def reply(self) -> bytes:
        """The text of the next reply, with the items of an array joined by spaces."""
        line = self.read_through(b"\r\n")
        kind, text = line[:1], line[1:-2]
        if kind == b"-":
            raise Unexpected(text.decode(errors="replace"))
        if kind == b"*":
            return b" ".join([self.reply() for _ in range(int(text))])
        if kind == b"$" and int(text) >= 0:
            return self.read(int(text) + 2)[:-2]
        return text

    def call(self, *words: Word) -> bytes:
        self.send(encode(*words))
        return self.reply()

    def pipeline(self, commands: Sequence[Command]) -> int:
        """Runs commands whose replies end in a count, such as PUBLISH and SUBSCRIBE, and returns the last count."""
        count = 0
        for first in range(0, len(commands), COMMANDS_PER_WRITE):
            batch = commands[first : first + COMMANDS_PER_WRITE]
            count = self.exchange(batch, len(batch))
        return count

    def exchange(self, commands: Sequence[Command], replies: int) -> int:
        """Sends the commands in one write, reads that many replies, and returns the count that ends the last."""
        self.send(b"".join(encode(*command) for command in commands))
        for _ in range(replies - 1):
            self.reply()
        return int(self.reply().split()[-1])

    def publish(self, channel: Word, payload: bytes) -> int:
        return int(self.call("PUBLISH", channel, payload))

    def listeners(self, channel: Word) -> int:
        return int(self.call("PUBSUB", "NUMSUB", channel).split()[-1])

    def subscribe(self, *channels: str) -> None:
        """For a client with no subscriptions yet."""
        self.send(encode("SUBSCRIBE", *channels))
        self.read_through(confirmation("subscribe", channels[-1], len(channels)))


def connect(port: int, *, narrow: bool = False) -> AbstractContextManager[Client]:
    """A client of a loopback port, for the length of a `with` block."""
    return closing(Client((HOST, port), narrow=narrow))


def expect(count: int, expected: int, what: str) -> None:
    if count != expected:
        raise Unexpected(f"{what}: expected {expected}, got {count}")
