"""What the compatibility tests share: the server under test, the installed tools, and waits with a deadline."""

import http.client
import os
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

import redis
import servers

SERVER = os.environ.get("COMPAT_SERVER", "aecast")
CLIENTS = Path(os.environ["COMPAT_CLIENTS"])
HOST = "127.0.0.1"
# Only a failing test waits this long. A Sentinel does nothing for 30 s once its machine has stalled.
DEADLINE_SECONDS = 60


def eventually(probe, what):
    """Polls until `probe` returns something true, and returns that."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


def connect(port, **options):
    """A redis-py client that never retries, so that a dropped connection fails the test."""
    no_retries = redis.retry.Retry(redis.backoff.NoBackoff(), 0)
    return redis.Redis(host=HOST, port=port, socket_timeout=DEADLINE_SECONDS, retry=no_retries, **options)


def receive(pubsub):
    """The next thing that a redis-py subscriber hears, as (type, channel, data)."""
    message = eventually(lambda: pubsub.get_message(timeout=0.1), "a message")
    return message["type"], message["channel"], message["data"]


@contextmanager
def subscribed(client, channel):
    """A subscriber whose subscription the server has confirmed."""
    with client.pubsub() as pubsub:
        pubsub.subscribe(channel)
        assert receive(pubsub)[0] == "subscribe"
        yield pubsub


def assert_delivers(publisher, listener):
    with subscribed(listener, "news") as pubsub:
        assert publisher.publish("news", b"hello") == 1
        assert receive(pubsub) == ("message", b"news", b"hello")


def http_get(port, path):
    """The body of a page, or None while its server is still starting."""
    try:
        with closing(http.client.HTTPConnection(HOST, port, timeout=DEADLINE_SECONDS)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.read().decode() if response.status == http.HTTPStatus.OK else None
    except ConnectionRefusedError:
        return None


def redis_tool(name, port, *arguments):
    """The command line that points one of Redis's own tools at a port."""
    return [servers.find("redis", name), "-h", HOST, "-p", str(port), *arguments]


def run(command, **options):
    """Runs a program to its end, and returns all that it printed. It must succeed."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False, **options)
    output = done.stdout.decode(errors="replace")
    assert done.returncode == 0, output
    return output


@contextmanager
def background(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()
