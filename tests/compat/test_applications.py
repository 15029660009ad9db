"""Applications that mix keys with pub/sub, with nothing changed but their URL."""

import asyncio
import os
import sys
from pathlib import Path

import celery
import pytest
import servers
from channels_redis.core import RedisChannelLayer
from support import CLIENTS, DEADLINE_SECONDS, SERVER, background, eventually, run
from upstreams import url

HERE = Path(__file__).parent
SUITES = sorted(HERE.glob("node/applications/*.test.js"))


@pytest.fixture
def one_url(stack, start):
    """That of a relay with pass-through, or of the peer that proves these tests."""
    if SERVER != "aecast":
        return url(start().port) + "/1"
    upstream = stack.enter_context(servers.running("redis"))
    return url(start("--upstream", url(upstream.port), "--upstream-passthrough", "yes").port) + "/1"


def test_celery(one_url):
    worker = [sys.executable, "-m", "celery", "--app", "celery_app", "worker", "--pool", "solo", "--without-mingle"]
    with (
        background(worker, cwd=HERE, env=os.environ | {"SERVER_URL": one_url}),
        celery.Celery(broker=one_url, backend=one_url) as app,
    ):
        # Jobs are in lists, while results and remote control are published.
        assert app.send_task("add", (2, 3)).get(DEADLINE_SECONDS) == 5
        doubles = [app.signature("add", (n, n)) for n in range(10)]
        assert celery.chord(doubles, app=app)(app.signature("total")).get(DEADLINE_SECONDS) == 90
        (reply,) = eventually(lambda: app.control.ping(timeout=1, limit=1), "the worker to answer")
        assert list(reply.values()) == [{"ok": "pong"}]


def test_django_channels(one_url):
    async def chat():
        sender, *members = layers = [RedisChannelLayer(hosts=[one_url]) for _ in range(3)]
        names = [await member.new_channel() for member in members]
        for member, name in zip(members, names, strict=True):
            await member.group_add("room", name)
        for number in range(5):
            heard = asyncio.gather(*(member.receive(name) for member, name in zip(members, names, strict=True)))
            await sender.group_send("room", {"type": "chat.message", "number": number})
            assert await heard == [{"type": "chat.message", "number": number}] * 2
        for layer in layers:
            await layer.flush()

    asyncio.run(asyncio.wait_for(chat(), DEADLINE_SECONDS))


@pytest.mark.parametrize("suite", SUITES, ids=lambda suite: suite.name.removesuffix(".test.js"))
def test_node_application(one_url, suite):
    environment = {"NODE_PATH": f"{CLIENTS}/node/node_modules", "SERVER_URL": one_url}
    output = run(["node", "--test-reporter=tap", "--test-force-exit", suite], env=os.environ | environment)
    assert "\nok 1 " in output
    assert "\n# fail 0\n" in output
