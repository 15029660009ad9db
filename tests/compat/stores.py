"""A real server with a pass-through relay in front, and connections that show the bytes of either."""

import os
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest
import redis
import servers
from support import DEADLINE_SECONDS, HOST, run
from upstreams import linked, url

ON = ("--upstream-passthrough", "yes")
REDIS_6 = os.environ.get("COMPAT_REDIS_6")
with_redis_6 = pytest.mark.parametrize("peer", ["redis", "valkey", *(["redis-6"] if REDIS_6 else [])])


def start_store(stack, peer, *flags):
    program = Path(REDIS_6) if peer == "redis-6" else None
    return stack.enter_context(servers.running(peer.removesuffix("-6"), *map(str, flags), program=program))


def start_relay(start, store, *flags):
    return linked(start("--upstream", url(store.port), *ON, *flags))


def outside_address():
    """An address of this machine that is not a loopback one. A client that calls from it is not local."""
    addresses = [address for address in run(["hostname", "-I"]).split() if "." in address]
    return addresses[0] if addresses else pytest.skip("this machine has only loopback addresses")


class Talk(ExitStack):
    """Requests are words with spaces between, and `""` is the empty word. Replies are their own bytes."""

    def __init__(self, port, source=HOST, tls=None):
        super().__init__()
        plain = socket.create_connection((HOST, port), DEADLINE_SECONDS, (source, 0))
        self.socket = self.enter_context(tls.wrap_socket(plain, server_hostname=HOST) if tls else plain)
        self.stream = self.enter_context(self.socket.makefile("rb"))

    def send(self, requests):
        """Sends requests, with semicolons between, in one write."""
        words = [[word.replace('""', "") for word in request.split(" ")] for request in requests.split("; ")]
        self.socket.sendall(b"".join(redis.Connection().pack_commands(words)))

    def read(self):
        """The next value, or nothing at the end of the stream."""
        line = self.stream.readline()
        kind, size = line[:1], line[1:-2]
        if kind in (b"$", b"=") and size != b"-1":
            return line + self.stream.read(int(size) + 2)
        items = {b"*": 1, b">": 1, b"~": 1, b"%": 2}.get(kind)
        return line + b"".join(self.read() for _ in range(items * int(size) if items else 0))

    def call(self, request):
        self.send(request)
        return self.read()

    def each(self, requests):
        """Makes each request once the one before has been answered."""
        return [self.call(request) for request in requests.split("; ")]

    def ok(self, requests):
        assert set(self.each(requests)) == {b"+OK\r\n"}
        return self

    def id(self):
        return int(self.call("CLIENT ID")[1:])
