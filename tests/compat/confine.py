"""A pytest plugin that keeps redis-py's own suite to the server under test.

Some of its tests connect to Redis's usual port whatever URL they are given, and others to ports where they expect
nobody or a replica. Somebody's real Redis may listen there.
"""

import os
import socket

HOST = "127.0.0.1"
USUAL_PORT = 6379
PORT = int(os.environ["CONFINE_TO_PORT"])
resolve = socket.getaddrinfo


def resolve_to_the_server_under_test(host, port, *more, **options):
    """redis-py looks up every address before it connects."""
    if host not in ("localhost", HOST) or int(port) not in (USUAL_PORT, PORT):
        raise ConnectionRefusedError(f"{host}:{port} is not the server under test")
    return resolve(HOST, PORT, *more, **options)


socket.getaddrinfo = resolve_to_the_server_under_test
