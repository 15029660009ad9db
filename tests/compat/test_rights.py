"""A relay may refuse more than the server behind it, and never less."""

import re

import pytest
import servers
from stores import ON, Talk, outside_address, start_relay, start_store, with_redis_6
from support import SERVER, assert_delivers, connect
from upstreams import OPEN, Wire, call, linked, status, url

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast is a relay")

RULES = [
    "~* +@all",
    "~k1 +@all",
    "~k[13] ~k[246] +@all",
    "%R~k* +@all",
    "%W~k* +@all",
    "%R~* +@all",
    "%R~k* %W~k1 %W~k2 +@all",
    "%W~k* ~k1 +@all",
    "~* +@read -@slow",
    "~* +@all -@dangerous -@write +set",
    "~* +@slow -@scripting +script|exists -object|freq",
    "+get (~k1 +@write) (%R~k* +@read)",
]

# The requests whose keys hang on a count or an option. All others are made from their arity.
SHAPES = """
SET k1 v GET; SET k1 v NX; SET k1 v IFEQ v; DELEX k1 IFEQ v; GETEX k1 PERSIST; COPY k1 k2 DB 1
BITFIELD k1 GET u8 0; BITFIELD k1 OVERFLOW SAT get u8 0 GET u8 8; BITFIELD k1 GET u8 0 SET u8 0 1; BITFIELD k1 GET u8
BITFIELD k1 INCRBY u8 0 1; BITFIELD k1 OVERFLOW get SET u8 0 1; BITFIELD k1 GET u8 0 SET\0 u8 0 1
SORT k1 STORE k2; SORT k1 BY nosort LIMIT 0 1 STORE k3; SORT k1 STORE\0 k2; SORT_RO k1 BY nosort; SET k1 v GET\0
XREAD STREAMS k1 k2 0 0; XREAD COUNT 1 BLOCK 1 streams k1 0; XREAD STREAMS\0 k2 0; XREAD STREAMS\0more k1 k2 0 0
XREADGROUP GROUP g c STREAMS k1 >; XREADGROUP GROUP g c NOACK STREAMS\0 k1 k2 > >
GEORADIUS k1 0 0 1 km STORE k2; GEORADIUS k1 0 0 1 km STOREDIST\0 k2; GEORADIUSBYMEMBER k1 m 1 km STORE\0 k3
MIGRATE host 1 k1 0 1; MIGRATE host 1 "" 0 1 KEYS k1 k2; MIGRATE host 1 "" 0 1 COPY KEYS\0 k1
EVAL s 0 k2; EVAL s 2 k1 k2 k3; EVAL_RO s 1 k1 k2; EVALSHA s 1 k2; EVALSHA_RO s 1 k2; FCALL f 1 k1; FCALL_RO f 2 k1 k2
ZUNIONSTORE k1 2 k2 k3; ZINTERSTORE k1 1 k2 WEIGHTS 1; ZDIFFSTORE k2 1 k1; ZUNION 2 k1 k2; ZINTER 1 k1; ZDIFF 1 k2
ZINTERCARD 1 k1 LIMIT 1; SINTERCARD 2 k1 k2; LMPOP 1 k1 LEFT; BLMPOP 0 2 k1 k2 LEFT; ZMPOP 1 k2 MIN; BZMPOP 0 1 k1 MIN
MSETEX 2 k1 v k2 v; MSETEX 1 k1 k2 EX 1; WATCH k1 k2
"""
# These are in doubt, since the upstream may take the keyword for a name. So only "never less" holds.
DOUBTFUL = """
XREADGROUP GROUP streams c STREAMS k2 >; XREADGROUP GROUP STREAMS\0 k1 STREAMS k2 >; XREAD STREAMS streams k2 0 0
SORT k1 STORE k1 STORE k2; SORT k1 STORE k1 STORE\0 k2; GEORADIUS k1 0 0 1 km STORE k1 STORE\0 k2; SET k1 v IFEQ get
BITFIELD k1 GET\0 u8 0; MIGRATE host 1 "" 0 1 AUTH keys KEYS k2; SCRIPT SHOW s; DELIFEQ k2 v; COMMANDLOG RESET\0 slow
"""


def requests_in(text):
    return [[word.replace('""', "") for word in it.split(" ")] for it in re.split("; |\n", text.strip())]


def plain_requests(rows):
    """For each row of COMMAND whose keys stand in fixed places, the shortest request and a longer one."""
    for name, arity, flags, *_, subcommands in rows:
        words = name.decode().split("|")
        if subcommands:
            yield from plain_requests(subcommands)
        elif b"movablekeys" not in flags:
            for length in {abs(arity), abs(arity) + (4 if arity < 0 else 0)}:
                yield words + [f"k{n}" for n in range(1, length - len(words) + 1)]


def verdicts(port, requests):
    """By rules and request: whether it is allowed, or None if the command is unknown."""
    found = {}
    with Wire(port) as admin:
        for rules in RULES:
            assert admin.call("ACL", "SETUSER", "ann", "reset", "&*", *rules.split()) == b"OK"
            admin.send(*[("ACL", "DRYRUN", "ann", *request) for request in requests])
            for request in requests:
                reply = admin.read()
                found[rules, " ".join(request)] = reply == b"OK" if isinstance(reply, bytes) else None
    return found


def test_the_relays_verdicts_are_those_of_acl_dryrun(start, upstream, peer):
    relay = start_relay(start, upstream)
    certain = [*plain_requests(call(upstream.port, "COMMAND")), *requests_in(SHAPES)]
    requests = [*certain, *requests_in(DOUBTFUL)]
    theirs, ours = verdicts(upstream.port, requests), verdicts(relay.port, requests)
    assert sum(verdict is not None for verdict in ours.values()) > 5000
    assert [case for case in ours if ours[case] and theirs[case] is False] == []
    if peer == "redis":
        certain = {" ".join(request) for request in certain}
        assert [case for case in ours if case[1] in certain and ours[case] is False and theirs[case]] == []


@with_redis_6
def test_a_nul_gets_nothing_past_the_relay(stack, start, peer):
    store = start_store(stack, peer)
    rules = ("--user", "default", "on", "nopass", "~app:*", "+@all", "-object|freq")
    relay = start_relay(start, store, *rules, "--rename-command", "randomkey", "")
    call(store.port, "XADD", "private", "*", "field", "secret")
    call(store.port, "RPUSH", "app:list", "1")
    requests = [
        "XREAD STREAMS\0 private 0",
        "SORT app:list STORE\0 private",
        "SORT app:list GET\0 private",
        "SORT app:list BY\0 private*",
        "OBJECT ENCODING\0 private",
        "OBJECT FREQ\0 app:list",
        "SCRIPT DEBUG\0 NO",
        "CLIENT TRACKING ON REDIRECT\0 1000",
        "CONFIG SET timeout\0 5",
        # Redis finds these by chance, if the rest of the name gives the right hash.
        *(f"{name}\0{n}" for name in ("RANDOMKEY", "READONLY") for n in range(2000)),
    ]
    with Talk(relay.port) as client:
        client.send("; ".join(requests))
        assert [request for request in requests if not client.read().startswith(b"-")] == []
    assert not re.search(rb"cmdstat_(xread|sort|object|script|random)", call(store.port, "INFO", "commandstats"))


def test_reading_bits_needs_only_the_right_to_read(start, upstream):
    relay = start_relay(start, upstream, "--user", "default", "on", "nopass", "%R~k", "+@all")
    with Talk(relay.port) as client:
        assert client.call("BITFIELD k GET u8 0") == b"*1\r\n:0\r\n"
        assert client.call("BITFIELD k GET u8 0 SET u8 0 1").startswith(b"-NOPERM")


def protected_settings(port):
    """Those that the server does not let us set. It says so before it finds the name repeated."""
    names = {*call(port, "CONFIG", "GET", "*")[::2], b"lua-enable-insecure-api", b"lua-enable-deprecated-api"}
    errors = {name.decode(): str(call(port, "CONFIG", "SET", name, "", name, "")) for name in names}
    return [name for name, error in errors.items() if error.endswith("can't set protected config")]


@pytest.mark.parametrize("at_relay", ["local", "yes"])
def test_a_remote_client_is_not_local_through_a_relay(stack, start, peer, upstream, at_relay):
    enables = [f"--enable-{what}" for what in ("protected-configs", "debug-command", "module-command")]
    store = start_store(stack, peer, *(word for enable in enables for word in (enable, "local")))
    relay = start_relay(start, store, "--protected-mode", "no", "--enable-protected-configs", at_relay)
    names = protected_settings(upstream.port)
    assert {"dir", "dbfilename"} <= set(names)
    with Talk(relay.port, outside_address()) as remote, Talk(relay.port) as local:
        for name in [*names, "DBfilename"]:
            for request in (f"CONFIG SET {name} no", f"CONFIG SET hz 20 slowlog-max-len 5 {name} no"):
                assert remote.call(request).endswith(b"can't set protected config\r\n"), request
            assert remote.each(f"MULTI; CONFIG SET {name} no; EXEC")[-1].startswith(b"-EXECABORT")
        refusals = remote.each("DEBUG SLEEP 0; MODULE LOAD none; MODULE LOAD\0 none; CONFIG SET dbfilename\0 no")
        assert all(reply.startswith(b"-ERR") for reply in refusals)
        assert not re.search(rb"cmdstat_(config.set|debug|module)", call(store.port, "INFO", "commandstats"))
        remote.ok("CONFIG SET hz 20")
        local.ok("CONFIG SET dbfilename mine.rdb")
    assert call(store.port, "CONFIG", "GET", "dbfilename")[1] == b"mine.rdb"


def test_a_remote_client_is_not_local_under_the_stores_own_name_for_config(stack, start, peer):
    store = start_store(stack, peer, "--enable-protected-configs", "local", "--rename-command", "CONFIG", "TUNE")
    relay = start_relay(start, store, "--protected-mode", "no", "--enable-protected-configs", "local")
    with Talk(relay.port, outside_address()) as remote, Talk(relay.port) as local:
        for request in ("TUNE SET dbfilename no", "tune set hz 20 DBfilename no", "TUNE SET\0 dbfilename\0 no"):
            assert remote.call(request).endswith(b"can't set protected config\r\n"), request
        assert remote.each("MULTI; TUNE SET dbfilename no; EXEC")[-1].startswith(b"-EXECABORT")
        remote.ok("TUNE SET hz 20")
        local.ok("TUNE SET dbfilename mine.rdb")


def test_monitor_shows_nothing_of_an_unknown_command(start, upstream):
    relay = start_relay(start, upstream)
    with Talk(relay.port) as monitor, Talk(relay.port) as client:
        monitor.ok("MONITOR")
        client.each("AUHT secret; secret; OBJECT secret secret; JSON.SET secret secret; GET a")
        lines = [monitor.read().split(b"] ")[1] for _ in range(3)]
    assert lines == [b'"OBJECT"\r\n', b'"JSON.SET"\r\n', b'"GET" "a"\r\n']


@with_redis_6
def test_the_manuals_user_for_the_relay_is_enough_and_reads_no_password(stack, start, peer):
    line = re.search("^ACL SETUSER relay .*", (servers.ROOT / "docs/scaling.md").read_text(), re.MULTILINE)[0]
    store = start_store(stack, peer, "--requirepass", "secret")
    with Talk(store.port) as admin:
        admin.ok("AUTH secret").ok(line.replace("allchannels", "+hello") if peer == "redis-6" else line)
        assert admin.ok("AUTH relay password").call("CONFIG GET requirepass").startswith(b"-NOPERM")
    relay = linked(start("--upstream", url(store.port, "relay:password@"), *OPEN, *ON))
    with connect(relay.port) as client:
        assert_delivers(client, client)
        assert client.pipeline().publish("a", "1").publish("b", "2").execute() == [0, 0]
    assert status(relay)["losses"] == 0
