"""redis-cli, at a terminal and in scripts."""

import os
import pty
import re
import select
import stat
import termios
from contextlib import contextmanager

import pytest
import servers
from support import background, eventually, receive, redis_tool, run, subscribed


class Terminal:
    """The user's side of a pseudo-terminal."""

    def __init__(self, descriptor):
        self.descriptor = descriptor
        self.unread = ""

    def type(self, text):
        os.write(self.descriptor, text.encode())

    def enter(self, line):
        """Waits for the prompt first, since the line editor discards what was typed ahead."""
        self.expect(r"\d(\(subscribed mode\))?> ")
        self.type(line + "\r")

    def expect(self, pattern):
        """Reads up to the end of the first match."""

        def search():
            if select.select([self.descriptor], [], [], 0)[0]:
                self.unread += os.read(self.descriptor, 65536).decode()
            return re.search(pattern, self.unread)

        try:
            found = eventually(search, pattern)
        except AssertionError:
            pytest.fail(f"no {pattern!r} in {self.unread!r}")
        self.unread = self.unread[found.end() :]


@contextmanager
def at_a_terminal(server, *arguments):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (50, 200))
    command = redis_tool("redis-cli", server.port, *arguments)
    environment = {"TERM": "xterm", "HOME": server.folder}
    with open(ours), open(theirs), background(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment):
        yield Terminal(ours)


def test_an_interactive_session_subscribes_and_leaves(server, admin, protocol):
    with at_a_terminal(server, f"-{protocol}") as terminal:
        terminal.enter("ping")
        terminal.expect("PONG")
        terminal.enter("subscribe news")
        terminal.expect(r'"subscribe"\s+2\) "news"\s+3\) \(integer\) 1')
        assert admin.publish("news", "hello") == 1
        terminal.expect(r'"message"\s+2\) "news"\s+3\) "hello"')
        terminal.expect("Reading messages")
        # Any key brings the prompt back, and is the first of the line.
        terminal.type("r")
        terminal.enter("eset")
        terminal.expect("RESET")
        terminal.enter("publish news nobody")
        terminal.expect(r"\(integer\) 0")


def test_hints_and_help_come_from_the_servers_command_docs(server, admin):
    with at_a_terminal(server) as terminal:
        terminal.enter("help publish")
        terminal.expect(r"PUBLISH\S* \S*channel message")
        terminal.expect(r"group:\S* pubsub")
        terminal.expect("> ")
        terminal.type("psubscribe ")
        terminal.expect(re.escape("pattern [pattern ...]"))
    assert admin.info("commandstats")["cmdstat_command|docs"]["calls"] == 1


def test_a_pattern_with_a_class_hears_only_its_channels(server, admin):
    with at_a_terminal(server, "--csv", "psubscribe", "news.[ie]t") as terminal:
        terminal.expect(re.escape('"psubscribe","news.[ie]t",1'))
        assert [admin.publish(f"news.{end}", end) for end in ("it", "at", "et")] == [1, 0, 1]
        for end in ("it", "et"):
            terminal.expect(re.escape(f'"pmessage","news.[ie]t","news.{end}","{end}"'))


def test_resp3_shows_hello_as_a_map(server):
    output = run(redis_tool("redis-cli", server.port, "-3", "--no-raw", "hello"))
    assert '"proto" => (integer) 3' in output


def test_pipe_mode_delivers_everything_in_order(server, admin):
    count = 5000
    requests = b"".join(b"*3\r\n$7\r\nPUBLISH\r\n$4\r\nnews\r\n$4\r\n%04d\r\n" % n for n in range(count))
    with subscribed(admin, "news") as pubsub:
        assert f"errors: 0, replies: {count}" in run(redis_tool("redis-cli", server.port, "--pipe"), input=requests)
        assert [int(receive(pubsub)[2]) for _ in range(count)] == list(range(count))


def test_stat_mode_shows_memory_and_clients(server, admin):
    with subscribed(admin, "news"), at_a_terminal(server, "--stat", "-i", "0.05") as terminal:
        terminal.expect(r"keys +mem +clients +blocked +requests +connections")
        terminal.expect(r"\n0 +[1-9][\d.]*[KM] +2 +0 +\d+ \(\+1\) +\d+")


def test_latency_mode_takes_samples(server):
    output = run(redis_tool("redis-cli", server.port, "--latency", "--raw", "-i", "0.3"))
    least, most, mean, samples = map(float, output.split())
    assert least <= mean <= most
    assert samples >= 1


def test_monitor_shows_a_publish(server, admin):
    with at_a_terminal(server, "monitor") as terminal:
        terminal.expect("OK")
        admin.publish("news", b"a\0b")
        terminal.expect(r'\d+\.\d{6} \[0 127\.0\.0\.1:\d+\] "PUBLISH" "news" "a\\x00b"')


def test_a_unix_socket_reaches_tcp_subscribers(start):
    server = start("--unixsocket", "server.sock", "--unixsocketperm", "700")
    assert stat.S_IMODE((server.folder / "server.sock").stat().st_mode) == 0o700
    publish = [servers.find("redis", "redis-cli"), "-s", server.folder / "server.sock", "publish", "news", "hello"]
    with at_a_terminal(server, "--csv", "subscribe", "news") as terminal:
        terminal.expect('"subscribe","news",1')
        assert run(publish) == "1\n"
        terminal.expect('"message","news","hello"')


def test_shutdown_stops_the_server(server):
    assert run(redis_tool("redis-cli", server.port, "shutdown", "nosave")) == ""
    assert server.process.wait() == 0
