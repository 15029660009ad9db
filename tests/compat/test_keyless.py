"""Commands about keys that need none: a live Redis with an empty keyspace and aecast must send the same bytes."""

import itertools
import re
import socket
from contextlib import ExitStack

import pytest
import servers
from support import DEADLINE_SECONDS, HOST, SERVER

STATE = "CLIENT TRACKINGINFO; CLIENT GETREDIR; CLIENT INFO"
ON = "CLIENT TRACKING on"
# A step is for client `a` unless it begins with `b:`. `$b` is that client's id.
SCRIPTS = {
    "options": f"""{STATE}; CLIENT TRACKING x; {ON} x; {ON} redirect; {ON} redirect x; {ON} redirect 999;
        {ON} redirect $b redirect $b; {ON} prefix a; {ON} optin optout; {ON} bcast optin; {STATE}""",
    "modes": f"""{ON} optin; {STATE}; {ON} optout; {ON} bcast; {ON} noloop; {STATE}; {ON} optout; {STATE};
        CLIENT TRACKING off; {STATE}; {ON}; RESET; {STATE}""",
    "caching": f"""CLIENT CACHING yes; {ON} optin; CLIENT CACHING no; CLIENT CACHING x; CLIENT CACHING yes; {STATE};
        {STATE}; PING; {STATE}; CLIENT CACHING yes; MULTI; PING; CLIENT TRACKINGINFO; EXEC; {STATE};
        CLIENT TRACKING off; {ON} optout; CLIENT CACHING yes; CLIENT CACHING no; {STATE}""",
    "prefixes": f"""{ON} bcast prefix a prefix ab; {ON} bcast prefix z prefix b; {ON} bcast prefix bb; {STATE};
        {ON} bcast prefix c; {ON} bcast; {STATE}; {ON} bcast prefix d; {ON}""",
    "flushing": f"""FLUSHDB; FLUSHALL async; FLUSHDB SYNC; FLUSHDB x; FLUSHALL sync sync; {ON}; b: FLUSHALL; PING;
        MULTI; FLUSHDB; PING; EXEC; b: SUBSCRIBE c; CLIENT TRACKING off; FLUSHALL; PUBLISH c m; b: PING""",
    "redirection": f"""{ON} redirect $b; {STATE}; FLUSHDB; b: PING; b: SUBSCRIBE c; FLUSHDB; b: PING; b: RESET;
        CLIENT KILL ID $b; MULTI; FLUSHDB; EXEC; {STATE}""",
    "watching": """UNWATCH; WATCH; WATCH a b a; WATCH a; SELECT 1; WATCH a; CLIENT INFO; MULTI; WATCH c; UNWATCH;
        EXEC; CLIENT INFO; WATCH a; b: FLUSHALL; MULTI; PUBLISH c m; EXEC; WATCH a; DISCARD; CLIENT INFO; MULTI;
        DISCARD; CLIENT INFO; WATCH a; MULTI; NONESUCH; EXEC; CLIENT INFO; WATCH a; RESET; CLIENT INFO""",
    "descriptions": """COMMAND INFO watch unwatch flushdb flushall module|list client|tracking client|caching;
        COMMAND INFO client|getredir client|trackinginfo readonly readwrite asking cluster|slots cluster|keyslot;
        COMMAND GETKEYS WATCH a b; COMMAND GETKEYS WATCH; MODULE; MODULE LIST x""",
    "no cluster": "CLUSTER INFO; CLUSTER SLOTS; CLUSTER HELP; READONLY; READWRITE; ASKING; SENTINEL masters",
}
END = b"the-end"


class Client:
    def __init__(self, stack, port, protocol):
        self.socket = stack.enter_context(socket.create_connection((HOST, port), DEADLINE_SECONDS))
        self.id = self.exchange("CLIENT ID").split()[0].removeprefix(b":")
        self.exchange(f"HELLO {protocol}")

    def exchange(self, line):
        """What it is sent up to the error for an unknown command, which follows `line` as a marker."""
        self.socket.sendall(f"{line}\r\n".encode() + END + b"\r\n")
        heard = b""
        while not heard.endswith(END + b"'\r\n"):
            more = self.socket.recv(65536)
            assert more, heard
            heard += more
        return heard


def transcript(name, script, protocol):
    with ExitStack() as stack:
        port = stack.enter_context(servers.running(name)).port
        a, b = Client(stack, port, protocol), Client(stack, port, protocol)
        heard = []
        # A client's steps in a row go as one pipeline, since a marker would spoil a transaction.
        steps = map(str.strip, script.replace("$b", b.id.decode()).split(";"))
        for is_for_b, run in itertools.groupby(steps, lambda step: step.startswith("b: ")):
            lines = "\r\n".join(step.removeprefix("b: ") for step in run)
            heard += steady((b if is_for_b else a).exchange(lines), b.id).split(b"\r\n")
        return heard


def steady(reply, other_id):
    """Without the ids of clients, and with only the fields of CLIENT INFO that concern keys."""
    reply = re.sub(rb"[$=]\d+\r\n(?:txt:)?id=.* (flags=\S+).* (watch=\S+).* (redir=\S+).*", rb"\1 \2 \3", reply)
    return re.sub(rb"(redir=|redirect\r\n:|broken\r\n:|\*0\r\n:)%b\b" % other_id, rb"\1ID", reply)


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_replies_are_redis_s(name, protocol):
    assert transcript(SERVER, SCRIPTS[name], protocol) == transcript("redis", SCRIPTS[name], protocol)
