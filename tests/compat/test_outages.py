"""Socket.IO servers on ioredis live through all that they would on Redis alone, and hear each other again."""

import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
import servers
from balancer import Balanced, haproxy
from support import CLIENTS, HOST, SERVER, background, connect, eventually
from upstreams import Wire, url

CHAT = Path(__file__).with_name("node") / "outages/chat.js"
only_aecast = pytest.mark.skipif(SERVER != "aecast", reason="only aecast can be a relay")


class Chat:
    """Three Socket.IO servers that broadcast all the time."""

    def __init__(self, stack, port):
        environment = os.environ | {"NODE_PATH": f"{CLIENTS}/node/node_modules", "SERVER_URL": url(port)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self.processes = {
            name: stack.enter_context(background(["node", CHAT, name], env=environment, **pipes)) for name in "abc"
        }
        self.goes_on()

    def state_of(self, name):
        process = self.processes[name]
        assert process.poll() is None, f"server {name} has died"
        process.stdin.write(b"\n")
        line = process.stdout.readline()
        assert line, f"server {name} has died"
        return json.loads(line)

    def goes_on(self):
        """Every browser gets a broadcast that each server sends from now on."""
        sent = {name: self.state_of(name)["sent"] for name in self.processes}

        def all_hear():
            states = [self.state_of(name) for name in self.processes]
            return all(state["heard"].get(name, 0) > number for state in states for name, number in sent.items())

        eventually(all_hear, "every browser to hear every server")


def clients_of(relay):
    """How many it has, besides the one that asks."""
    with connect(relay.port) as client:
        return client.info("clients")["connected_clients"] - 1


@pytest.mark.parametrize("passthrough", ["no", "yes"])
def test_a_restart_of_redis(stack, start, peer, upstream, passthrough):
    # A peer as the server under test stands alone, which proves the test.
    is_relay = SERVER == "aecast"
    entry = start("--upstream", url(upstream.port), "--upstream-passthrough", passthrough) if is_relay else upstream
    chat = Chat(stack, entry.port)
    upstream.process.terminate()
    upstream.process.wait()
    time.sleep(0.5)
    stack.enter_context(servers.running(peer, port=upstream.port))
    chat.goes_on()


@only_aecast
def test_a_rolling_restart_of_two_relays(stack, tmp_path):
    upstream = stack.enter_context(servers.running("redis"))
    balanced = Balanced(stack, tmp_path, (upstream.port, upstream.port))
    chat = Chat(stack, balanced.port)
    for name in ("relay-1", "relay-2"):
        relay = balanced.relays[name]
        assert clients_of(relay) > 0
        # A subscriber that is behind keeps the relay draining while the servers go on publishing.
        with socket.create_connection((HOST, relay.port)) as slow, Wire(relay.port) as publisher:
            slow.sendall(b"SUBSCRIBE slow\r\n")
            assert b"subscribe" in slow.recv(100)
            for _ in range(20):
                assert publisher.call("PUBLISH", "slow", bytes(1 << 20)) == 1
            relay.process.terminate()
            chat.goes_on()
        assert relay.process.wait() == 0
        balanced.start_again(name)
        chat.goes_on()


@only_aecast
@pytest.mark.parametrize("outage", [signal.SIGKILL, signal.SIGSTOP], ids=["refused", "silent"])
def test_one_relay_is_cut_off(stack, tmp_path, outage):
    upstream = stack.enter_context(servers.running("redis"))
    port = servers.free_port()
    lines = ["global", "maxconn 90", "listen road", f"bind {HOST}:{port}", f"server redis {HOST}:{upstream.port}"]
    lines += [f"timeout {what} 1h" for what in ("connect", "client", "server")]
    (tmp_path / "road.cfg").write_text("\n".join(lines) + "\n")
    road = stack.enter_context(haproxy(tmp_path / "road.cfg"))
    balanced = Balanced(stack, tmp_path, (port, upstream.port))
    chat = Chat(stack, balanced.port)
    cut_off = balanced.relays["relay-1"]
    assert clients_of(cut_off) > 0

    road.send_signal(outage)
    balanced.wait_until_up("relay-2")
    chat.goes_on()
    eventually(lambda: clients_of(cut_off) == 0, "the old connections to close")
