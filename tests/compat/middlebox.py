"""A TCP proxy between a relay and its upstream, which can lag, split, drop and redirect."""

import socket
import threading
import time
from contextlib import suppress

from support import HOST


class Middlebox:
    """`lag` holds back what comes down, by road: "link" or "conduit". `pieces` sends it a line at a time."""

    def __init__(self, target, lag=None, pieces=False, port=0):
        self.target, self.lag, self.pieces = target, lag or {}, pieces
        self.listener = socket.create_server((HOST, port), backlog=512)
        self.port = self.listener.getsockname()[1]
        self.sockets, self.dropped = [], set()
        self.roads = {"link": [], "conduit": []}
        threading.Thread(target=self.accept, daemon=True).start()

    def drop_silently(self, road=None):
        """The connections so far, or those of one road, carry nothing more, and are not told."""
        self.dropped.update(self.roads[road] if road else self.sockets)

    def accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self.serve, args=self.listener.accept()[:1], daemon=True).start()

    def serve(self, near):
        with suppress(OSError), near, socket.create_connection((HOST, self.target)) as far:
            self.sockets += [near, far]
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            greeting = near.recv(65536)
            far.sendall(greeting)
            road = "link" if b"aecast-relay-" in greeting else "conduit"
            self.roads[road] += [near, far]
            threading.Thread(target=self.carry, args=(near, far, 0, False), daemon=True).start()
            self.carry(far, near, self.lag.get(road, 0), self.pieces)

    def carry(self, source, sink, lag, pieces):
        with suppress(OSError):
            while data := source.recv(65536):
                for piece in data.splitlines(keepends=True) if pieces else [data]:
                    time.sleep(lag)
                    if source not in self.dropped:
                        sink.sendall(piece)
            sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in [self.listener, *self.sockets]:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self.listener.close()
