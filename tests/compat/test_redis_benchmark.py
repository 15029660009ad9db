"""redis-benchmark, which asks for the server's configuration first and warns if it does not get it."""

import pytest
from support import receive, redis_tool, run, subscribed

REQUESTS = 1600


def benchmark(server, *arguments):
    output = run(redis_tool("redis-benchmark", server.port, "-n", str(REQUESTS), "-c", "10", *arguments))
    assert "warning" not in output.lower()
    assert "error" not in output.lower()
    return output


@pytest.mark.parametrize("flags", [[], ["-P", "16"], ["-3"]], ids=["plain", "pipelined", "resp3"])
def test_every_publish_reaches_a_subscriber(server, admin, flags):
    with subscribed(admin, "news") as pubsub:
        assert f"{REQUESTS} requests completed" in benchmark(server, *flags, "publish", "news", "hello")
        assert {receive(pubsub) for _ in range(REQUESTS)} == {("message", b"news", b"hello")}


def test_inline_and_multibulk_pings(server):
    output = benchmark(server, "-t", "ping", "--csv")
    assert [line.split(",")[0] for line in output.splitlines()] == ['"test"', '"PING_INLINE"', '"PING_MBULK"']
