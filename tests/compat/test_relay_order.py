"""A client of a relay sees Redis's order, however the link and its own conduit lag."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product

import pytest
import servers
from middlebox import Middlebox
from stores import start_relay, start_store, with_redis_6
from support import DEADLINE_SECONDS, HOST, SERVER, eventually
from upstreams import PATIENT, Cluster, Wire, call, linked, status, url

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast can be a relay")
LAG = 0.01
ROUNDS = 10
PUBLISH = ("EVAL", "return redis.call('PUBLISH', 'feed', 'x')", "0")
MESSAGE = ["message", "feed", "x"]
JOINED, LEFT = ["subscribe", "feed", "1"], ["unsubscribe", "feed", "0"]
INVALIDATION = ["invalidate", ["key"]]
READINGS = [[("GET", "key")], [("MULTI",), ("GET", "key"), ("EXEC",)]]


class Resp3:
    """Gives replies and pushes alike, in the order in which they came, as strings and lists."""

    def __init__(self, stack, node):
        self.socket = stack.enter_context(socket.create_connection((HOST, node.port), DEADLINE_SECONDS))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = stack.enter_context(self.socket.makefile("rb"))
        self.run(("HELLO", "3"))

    def send(self, *commands):
        for_one = ([f"*{len(words)}", *(f"${len(word)}\r\n{word}" for word in words), ""] for words in commands)
        self.socket.sendall("".join("\r\n".join(lines) for lines in for_one).encode())

    def read(self):
        line = self.file.readline().decode()
        kind, text = line[0], line[1:-2]
        if kind in "*>%":
            return [self.read() for _ in range(int(text) * (2 if kind == "%" else 1))]
        return self.file.read(int(text) + 2)[:-2].decode() if kind in "$=" else text

    def take(self, count):
        return [self.read() for _ in range(count)]

    def run(self, *commands, pushes=0):
        self.send(*commands)
        return self.take(len(commands) + pushes)


@pytest.fixture(params=["link", "conduit"])
def relay(request, start, stack, upstream):
    """One with pass-through, and with one road that lags."""
    network = stack.enter_context(Middlebox(upstream.port, {request.param: LAG}))
    return linked(start("--upstream", url(network.port), "--upstream-passthrough", "yes"))


@pytest.fixture
def direct(stack, upstream):
    return Resp3(stack, upstream)


def test_an_unsubscribe_loses_no_message_that_was_answered(stack, relay, direct):
    subscriber, other = Resp3(stack, relay), Resp3(stack, relay)
    for _ in range(ROUNDS):
        seen = subscriber.run(("SUBSCRIBE", "feed"), PUBLISH, ("UNSUBSCRIBE", "feed"), pushes=1)
        assert seen == [JOINED, "1", MESSAGE, LEFT]
        for publisher in (other, direct):
            subscriber.run(("SUBSCRIBE", "feed"))
            publisher.run(PUBLISH)
            assert subscriber.run(("UNSUBSCRIBE",), pushes=1) == [MESSAGE, LEFT]


@pytest.mark.parametrize(("last", "reply"), [("PING", "PONG"), ("RESET", "RESET"), ("QUIT", "OK"), ("DBSIZE", "0")])
def test_no_reply_overtakes_a_message_that_was_answered(stack, relay, direct, last, reply):
    for _ in range(ROUNDS):
        subscriber = Resp3(stack, relay)
        subscriber.run(("DBSIZE",), ("SUBSCRIBE", "feed"))
        direct.run(PUBLISH)
        assert subscriber.run((last,), pushes=1) == [MESSAGE, reply]


def test_a_subscribe_gets_no_message_that_was_answered(stack, relay, direct):
    Resp3(stack, relay).run(("SUBSCRIBE", "feed"))
    late = Resp3(stack, relay)
    join = ("SUBSCRIBE", "feed")
    for requests in [[join], [("MULTI",), join, ("EXEC",)]] * ROUNDS:
        direct.run(("PUBLISH", "feed", "old"))
        assert late.run(*requests)[-1] in (JOINED, [JOINED])
        direct.run(PUBLISH)
        assert late.read() == MESSAGE
        assert late.run(("UNSUBSCRIBE",)) == [LEFT]


def join_and_leave(stack, relay, size=1, readers=0):
    """Each message of a transaction is for those who are subscribed at that point."""
    join, leave = ("SUBSCRIBE", "feed"), ("UNSUBSCRIBE", "feed")
    a, b, c = (("PUBLISH", "feed", letter * size) for letter in "abc")
    heard = {letter: ["message", "feed", letter * size] for letter in "abc"}
    bystander, client = Resp3(stack, relay), Resp3(stack, relay)
    bystander.run(join)
    out, among = str(readers + 1), str(readers + 2)
    cases = [
        ([a, join, b, ("PUBLISH", "unheard", "x"), b, leave, c], [out, JOINED, among, "0", among, LEFT, out], "bb"),
        ([a, join], [out, JOINED], ""),
        ([leave, c], [LEFT, out], ""),
        ([join, b], [JOINED, among], "b"),
        ([b, leave], [among, LEFT], "b"),
    ]
    for steps, replies, own in cases:
        seen = client.run(("MULTI",), *steps, ("EXEC",), ("PING",), pushes=len(own))[len(steps) + 1 :]
        assert seen == [replies, *map(heard.get, own), "PONG"]
    assert bystander.run(("PING",), pushes=8) == [*map(heard.get, "abbcacbb"), "PONG"]
    bystander.run(leave)


@pytest.mark.parametrize("size", [1, 20_000])
def test_a_transaction_that_joins_and_leaves_gets_what_redis_gives(stack, relay, size):
    join_and_leave(stack, relay, size)


@with_redis_6
def test_it_does_so_wherever_the_upstream_puts_the_messages(start, stack, peer):
    network = stack.enter_context(Middlebox(start_store(stack, peer).port, {"link": 0.001}, pieces=True))
    join_and_leave(stack, linked(start("--upstream", url(network.port))))


@pytest.mark.parametrize("store", ["memory", "upstream"])
def test_it_does_so_on_a_channel_with_history(start, stack, upstream, store):
    relay = linked(start("--upstream", url(upstream.port), "--history", "feed", 100, 600, "--history-store", store))
    reader = Resp3(stack, relay)
    reader.run(("SUBSCRIBE", "__since__:0:feed"))
    join_and_leave(stack, relay, readers=1)
    kept = [message[-1].split() for message in reader.take(8)]
    assert [payload for _, payload in kept] == [*"abbcacbb"]
    numbers = [int(stamp.split("-")[1]) for stamp, _ in kept]
    assert numbers == [*range(numbers[0], numbers[0] + 8)]


def test_it_does_so_in_a_cluster(start, stack, peer):
    cluster = Cluster(stack, peer)
    relay = linked(start("--upstream", url(cluster.masters[0].port)))
    join_and_leave(stack, relay)

    client, (near, far) = Resp3(stack, relay), (cluster.channel_at(n) for n in (0, 1))
    before, after, other = (("SPUBLISH", near, "before"), ("SPUBLISH", near, "after"), ("SPUBLISH", far, "x"))
    for _ in range(ROUNDS):
        client.run(("SSUBSCRIBE", near))
        steps = [before, other, ("SUNSUBSCRIBE", near), ("PUBLISH", "feed", "x"), after]
        seen = client.run(("MULTI",), *steps, ("EXEC",), ("PING",), pushes=1)[len(steps) + 1 :]
        assert seen == [["1", "0", ["sunsubscribe", near, "0"], "0", "0"], ["smessage", near, "before"], "PONG"]
        steps = [other, ("SUBSCRIBE", "feed"), ("PUBLISH", "feed", "x"), other, ("UNSUBSCRIBE",)]
        seen = client.run(("MULTI",), *steps, ("EXEC",), ("PING",), pushes=1)[len(steps) + 1 :]
        assert seen == [["0", JOINED, "1", "0", LEFT], MESSAGE, "PONG"]

    bystander = Resp3(stack, relay)
    bystander.run(("SSUBSCRIBE", near), ("SSUBSCRIBE", far))
    both_before, both_after = ([("SPUBLISH", name, word) for name in (near, far)] for word in ("before", "after"))
    for leave in [("SUNSUBSCRIBE", near), ("SUNSUBSCRIBE", far)], [("SUNSUBSCRIBE",), ("PING",)]:
        client.run(("SSUBSCRIBE", near), ("SSUBSCRIBE", far))
        steps = [*both_before, *leave, *both_after, ("SUBSCRIBE", "feed"), ("PUBLISH", "feed", "x"), ("UNSUBSCRIBE",)]
        client.send(("MULTI",), *steps, ("EXEC",), ("ECHO", "end"))
        seen = list(iter(client.read, "end"))
        heard = [it for it in seen if it[0] in ("message", "smessage")]
        assert sorted(heard) == sorted([MESSAGE, ["smessage", near, "before"], ["smessage", far, "before"]])
        replies = next(it for it in seen if it[0] == "2")
        assert [it for it in replies if it in ("0", "1", "2")][:4] == ["2", "2", "1", "1"]
        assert [it[2] for it in replies if it[0] == "sunsubscribe"] == ["1", "0"]
        heard = bystander.run(("PING",), pushes=4)[:-1]
        for name in (near, far):
            assert [payload for _, channel, payload in heard if channel == name] == ["before", "after"]


def test_an_echo_that_comes_in_pieces_keeps_its_place(start, stack, upstream):
    network = stack.enter_context(Middlebox(upstream.port, {"link": 0.001}, pieces=True))
    subscriber = Resp3(stack, linked(start("--upstream", url(network.port))))
    for _ in range(ROUNDS):
        publish = ("PUBLISH", "feed", "x")
        seen = subscriber.run(("SUBSCRIBE", "feed"), publish, ("PING",), publish, ("UNSUBSCRIBE",), pushes=2)
        assert seen == [JOINED, "1", MESSAGE, "PONG", "1", MESSAGE, LEFT]


def test_a_reply_comes_before_the_message_that_its_command_caused(stack, relay, upstream):
    call(upstream.port, "CONFIG", "SET", "notify-keyspace-events", "K$")
    subscriber = Resp3(stack, relay)
    subscriber.run(("SUBSCRIBE", "feed"))
    for _ in range(ROUNDS):
        transaction = [("MULTI",), ("SET", "k", "v"), ("PUBLISH", "feed", "x"), ("EXEC",)]
        assert subscriber.run(*transaction, ("GET", "k"), pushes=1)[3:] == [["OK", "1"], MESSAGE, "v"]
    subscriber.run(("SUBSCRIBE", "__keyspace@0__:k"))
    for _ in range(ROUNDS):
        seen = subscriber.run(("SET", "k", "v"), ("GET", "k"), pushes=1)
        assert seen == ["OK", ["message", "__keyspace@0__:k", "set"], "v"]


def test_an_invalidation_comes_before_a_later_message_or_pong(stack, relay, direct):
    cache = Resp3(stack, relay)
    cache.run(("CLIENT", "TRACKING", "ON"))
    for _ in range(ROUNDS):
        cache.run(("GET", "key"))
        direct.run(("SET", "key", "new"))
        assert cache.run(("PING",), ("GET", "other"), pushes=1) == [INVALIDATION, "PONG", ""]
    cache.run(("SUBSCRIBE", "feed"))
    for _ in range(ROUNDS):
        cache.run(("GET", "key"))
        direct.run(("SET", "key", "new"), ("PUBLISH", "feed", "x"))
        assert cache.take(2) == [INVALIDATION, MESSAGE]


waits = pytest.mark.parametrize(
    "waiting", [[("BLPOP", "jobs", "0")], [("MULTI",), ("GET", "other")]], ids=["blocked", "queuing"]
)


def begin_waiting(client, upstream, waiting):
    """Has a client track a prefix and subscribe, and then leaves its conduit unable to answer."""
    client.run(("CLIENT", "TRACKING", "ON", "BCAST", "PREFIX", "key"), ("SUBSCRIBE", "feed"))
    is_blocking = len(waiting) == 1
    client.run(*waiting, pushes=-is_blocking)
    if is_blocking:
        eventually(lambda: b"blocked_clients:1" in call(upstream.port, "INFO", "clients"), "the BLPOP")


@waits
def test_an_invalidation_comes_first_while_the_conduit_cannot_answer(stack, relay, upstream, direct, waiting):
    client = Resp3(stack, relay)
    begin_waiting(client, upstream, waiting)
    for _ in range(ROUNDS):
        # Redis sends a prefix's invalidations only before it sleeps, so these are not one write.
        direct.run(("SET", "key", "new"))
        direct.run(("PUBLISH", "feed", "x"))
        assert client.take(2) == [INVALIDATION, MESSAGE]
    direct.run(("RPUSH", "jobs", "job"))
    if len(waiting) > 1:
        client.send(("EXEC",))
    assert client.read() in (["jobs", "job"], [""])
    assert client.run(("UNSUBSCRIBE",), ("HELLO", "2"), ("GET", "key"))[-1] == "new"
    assert b"beacon" not in b"".join(call(upstream.port, "PUBSUB", "SHARDCHANNELS"))


def test_a_blocked_subscriber_is_served_before_a_later_message(stack, relay, upstream, direct):
    client = Resp3(stack, relay)
    client.run(("SUBSCRIBE", "feed"))
    for _ in range(ROUNDS):
        client.send(("BLPOP", "jobs", "0"))
        eventually(lambda: b"blocked_clients:1" in call(upstream.port, "INFO", "clients"), "the BLPOP")
        direct.run(("RPUSH", "jobs", "job"), ("PUBLISH", "feed", "x"))
        assert client.take(2) == [["jobs", "job"], MESSAGE]


@waits
@pytest.mark.parametrize("without", ["-ssubscribe", "-spublish"])
def test_messages_flow_where_the_upstream_refuses_beacons(start, stack, upstream, direct, waiting, without):
    direct.run(("ACL", "SETUSER", "default", without))
    client = Resp3(stack, start_relay(start, upstream))
    begin_waiting(client, upstream, waiting)
    for _ in range(ROUNDS):
        direct.run(("PUBLISH", "feed", "x"))
        assert client.read() == MESSAGE


def test_a_lost_link_lets_no_message_overtake_its_reply(start, stack, upstream):
    network = stack.enter_context(Middlebox(upstream.port, {"conduit": 0.1}, pieces=True))
    relay = linked(start("--upstream", url(network.port), "--upstream-passthrough", "yes", *PATIENT))
    subscriber = Resp3(stack, relay)
    subscriber.run(("SUBSCRIBE", "feed"), ("DBSIZE",))
    subscriber.send(("DBSIZE",), PUBLISH)
    eventually(lambda: status(relay)["messages_received"] == 1, "the message")
    call(upstream.port, "CLIENT", "KILL", "TYPE", "pubsub")
    assert subscriber.take(3) == ["0", "1", MESSAGE]


@pytest.mark.parametrize("reading", READINGS, ids=["get", "multi"])
def test_no_fence_uses_up_a_client_caching(stack, relay, direct, reading):
    cache = Resp3(stack, relay)
    cache.run(("CLIENT", "TRACKING", "ON", "OPTIN"), ("SUBSCRIBE", "feed"), ("CLIENT", "CACHING", "YES"))
    direct.run(("PUBLISH", "feed", "x"))
    assert cache.read() == MESSAGE
    cache.run(*reading, ("GET", "other"))
    direct.run(("SET", "other", "new"), ("SET", "key", "new"), ("PUBLISH", "feed", "x"))
    assert cache.read() == INVALIDATION


@pytest.mark.parametrize(
    ("between", "is_tracked"),
    [
        ([("PING",)], False),
        ([("PUBLISH", "feed", "x")], False),
        ([("MULTI",), ("EXEC",)], False),
        ([("GET",)], False),
        ([("CLIENT", "ID")], True),
        ([("CLIENT", "GETREDIR")], True),
        ([("CLIENT", "ID"), ("ECHO", "x")], False),
    ],
)
def test_a_client_caching_is_used_up_as_in_redis(start, stack, upstream, direct, between, is_tracked):
    relay = start_relay(start, upstream)
    for server, reading in product((upstream, relay), READINGS):
        cache = Resp3(stack, server)
        cache.run(("CLIENT", "TRACKING", "ON", "OPTIN"), ("SUBSCRIBE", "news"))
        for request in [("CLIENT", "CACHING", "YES"), *between, *reading]:
            cache.run(request)
        direct.run(("SET", "key", "new"), ("PUBLISH", "news", "x"))
        assert (cache.read() == INVALIDATION) == is_tracked, (server, reading)


COUNT = ("EVAL", "return redis.call('PUBLISH', 'feed', redis.call('INCR', 'key'))", "0")


@contextmanager
def counting(client):
    """Has a client add to `key` and announce each new value, in one step, as fast as it can."""
    done = threading.Event()

    def count():
        while not done.is_set():
            client.run(*[COUNT] * 4)

    with ThreadPoolExecutor(1) as pool:
        counter = pool.submit(count)
        try:
            yield
        finally:
            done.set()
        counter.result()


def is_message(value):
    return isinstance(value, list) and value[:1] == ["message"]


@pytest.mark.parametrize(
    ("requests", "at_once"),
    [([("GET", "key")], 1), ([("GET", "key")] * 2000, 2000), (READINGS[1], 3), (READINGS[1], 1)],
    ids=["get", "pipeline", "transaction", "transaction in steps"],
)
def test_a_snapshot_holds_the_messages_before_it_and_no_others(start, stack, upstream, direct, requests, at_once):
    client = Resp3(stack, start_relay(start, upstream))
    client.run(("SUBSCRIBE", "feed"))
    # A pause that is over must not cost a reply its place.
    direct.run(("CLIENT", "PAUSE", "600000", "WRITE"))
    client.run(("GET", "key"))
    direct.run(("CLIENT", "UNPAUSE"))
    with counting(direct):
        last_heard, races = client.read()[-1], 0
        while races < ROUNDS:
            heard_before = last_heard
            for at in range(0, len(requests), at_once):
                client.send(*requests[at : at + at_once])
                for _ in range(at_once):
                    while is_message(reply := client.read()):
                        last_heard = reply[-1]
                    assert reply in ("OK", "QUEUED", last_heard, [last_heard])
            races += last_heard != heard_before


def test_a_transaction_that_is_aborted_leaves_the_next_its_place(stack, relay, direct):
    client = Resp3(stack, relay)
    client.run(("SUBSCRIBE", "feed"))
    for _ in range(3):
        client.run(("WATCH", "key"))
        direct.run(("SET", "key", "new"), ("PUBLISH", "feed", "x"))
        assert client.run(("MULTI",), ("GET", "key"), ("EXEC",), pushes=1) == [MESSAGE, "OK", "QUEUED", ""]
        assert client.run(("WATCH", "key"), ("MULTI",), ("EXEC",), ("ECHO", "x")) == ["OK", "OK", [], "x"]
        assert client.run(("MULTI",), PUBLISH, ("EXEC",), pushes=1) == ["OK", "QUEUED", ["1"], MESSAGE]


@pytest.mark.parametrize("again", [[], [("WATCH", "other")]], ids=["multi", "watch"])
def test_an_exec_that_is_refused_ends_a_watch(start, stack, upstream, direct, again):
    for server in (upstream, start_relay(start, upstream)):
        client = Resp3(stack, server)
        assert client.run(("WATCH", "key"), ("EXEC", "wrong"))[1].startswith("EXECABORT")
        direct.run(("SET", "key", "new"))
        assert client.run(*again, *READINGS[1])[-1] == ["new"], server


@pytest.mark.parametrize("without", ["-ssubscribe", "-spublish"])
def test_data_commands_run_where_the_upstream_refuses_markers(start, stack, upstream, direct, without):
    direct.run(("SET", "key", "v"), ("ACL", "SETUSER", "default", without))
    relay = start_relay(start, upstream)
    for reading in READINGS:
        client = Resp3(stack, relay)
        client.run(("SUBSCRIBE", "feed"))
        for _ in range(2):
            direct.run(PUBLISH)
            seen = client.run(*reading, pushes=1)
            assert seen[0] == MESSAGE and seen[-1] in ("v", ["v"])


@pytest.mark.parametrize("has_read", [True, False], ids=["later read", "first read"])
def test_a_pause_of_writes_holds_no_subscribers_read_back(start, stack, upstream, direct, has_read):
    relay = start_relay(start, upstream)
    direct.run(("SET", "key", "v"))
    for reading in READINGS:
        client = Resp3(stack, relay)
        client.run(("SUBSCRIBE", "feed"), *reading * has_read)
        direct.run(("PUBLISH", "feed", "x"), ("CLIENT", "PAUSE", "600000", "WRITE"))
        assert client.read() == MESSAGE
        for _ in range(3):
            assert client.run(*reading)[-1] in ("v", ["v"])
        direct.run(("CLIENT", "UNPAUSE"))


def test_a_user_who_may_not_publish_markers_is_not_logged_as_refused(start, stack, upstream, direct):
    relay = start_relay(start, upstream)
    for server in (upstream, relay):
        call(server.port, "ACL", "SETUSER", "app", "on", ">pw", "~*", "&feed", "+@all")
    client = Resp3(stack, relay)
    assert client.run(("AUTH", "app", "pw"), ("SUBSCRIBE", "feed"), ("GET", "key")) == ["OK", JOINED, ""]
    assert direct.run(("ACL", "LOG")) == [[]]


def test_a_canary_that_is_refused_is_not_sent_again(start, stack, upstream, direct):
    direct.run(("ACL", "SETUSER", "relay", "on", ">pw", "&*", "+@all", "-spublish"))
    login = ("--upstream", f"redis://relay:pw@{HOST}:{upstream.port}", "--upstream-passthrough", "yes")
    client = Resp3(stack, linked(start(*login, "--user", "default", "on", "nopass", "~*", "&*", "+@all")))
    client.run(("SUBSCRIBE", "feed"))
    for _ in range(20):
        assert client.run(("GET", "key")) == [""]
    assert [entry[1] for entry in direct.run(("ACL", "LOG"))[0] if "spublish" in entry] == ["1"]


@pytest.mark.parametrize("road", ["transaction", "pipeline", "script"])
def test_publishes_by_conduit_share_the_links_budget(start, stack, peer, listen, road):
    upstream = stack.enter_context(servers.running(peer, "--enable-debug-command", "yes"))
    relay = linked(start("--upstream", url(upstream.port), "--upstream-passthrough", "yes"))
    payload, channels = b"x" * 512 * 1024, [f"job:{n}" for n in range(100)]
    subscribers = [listen(relay, "subscribe", channel) for channel in channels]
    workers = [stack.enter_context(Wire(relay.port)) for _ in channels]
    for worker in workers:
        worker.send(("MULTI",), ("GET", "k"), ("EXEC",))
        assert [worker.read() for _ in range(3)][-1] == [None]

    def work(worker, channel, subscriber):
        write, publish = ("SET", "k", "v"), ("PUBLISH", channel, payload)
        requests = {
            "transaction": [("MULTI",), write, publish, ("EXEC",)],
            "pipeline": [write, publish],
            "script": [("EVAL", "return redis.call('PUBLISH', ARGV[1], ARGV[2])", 0, channel, payload)],
        }
        worker.send(*requests[road])
        return subscriber.read() == [b"message", channel.encode(), payload]

    stack.enter_context(Wire(upstream.port)).send(("DEBUG", "SLEEP", 1))
    with ThreadPoolExecutor(len(workers)) as pool:
        assert all(pool.map(work, workers, channels, subscribers))
    assert status(relay)["losses"] == 0


def test_a_worker_that_blocks_or_does_not_read_keeps_no_room_from_others(start, stack, upstream, listen):
    relay = linked(start("--upstream", url(upstream.port), "--upstream-passthrough", "yes", "--upstream-timeout", 600))
    subscriber, large = listen(relay, "subscribe", "feed"), b"x" * 5 * 2**20
    call(upstream.port, "SET", "large", large)
    blocked, deaf = (stack.enter_context(Wire(relay.port)) for _ in range(2))
    blocked.send(("BLPOP", "jobs", 0), ("PUBLISH", "feed", "never"))
    deaf.send(*[("GET", "large")] * 8, ("PUBLISH", "feed", large))
    assert subscriber.read()[-1] == large
    call(relay.port, "PUBLISH", "feed", "end")
    assert subscriber.payloads(b"end") == []


@pytest.mark.parametrize("data", [[], [("SET", "k", "v")]], ids=["link", "conduit"])
def test_a_long_transaction_is_weighed_by_the_patterns_that_match(start, stack, upstream, listen, data):
    relay = linked(start("--upstream", url(upstream.port), "--upstream-passthrough", "yes"))
    listen(relay, "psubscribe", *[f"other.{n}.*" for n in range(16)])
    requests = [("MULTI",), *data, *[("PUBLISH", "feed", "x" * 100)] * 9700, ("EXEC",)]
    client = stack.enter_context(Wire(relay.port))
    client.send(*requests)
    assert [client.read() for _ in requests][-1][len(data) :] == [0] * 9700


@pytest.mark.parametrize("data", [[], [("SET", "k", "v")]], ids=["link", "conduit"])
@pytest.mark.parametrize("in_transaction", [False, True], ids=["alone", "transaction"])
def test_patterns_that_overlap_are_folded_for_a_large_message(start, stack, upstream, listen, data, in_transaction):
    relay, payload = start_relay(start, upstream), b"x" * 4 * 2**20
    subscribers = [listen(relay, "psubscribe", "feed" + "*" * stars) for stars in range(1, 9)]
    requests = [*data, ("PUBLISH", "feed", payload)]
    requests = [("MULTI",), *requests, ("EXEC",)] if in_transaction else requests
    client = stack.enter_context(Wire(relay.port))
    client.send(*requests)
    last = [client.read() for _ in requests][-1]
    assert (last[-1] if in_transaction else last) == len(subscribers)
    assert all(subscriber.read()[-1] == payload for subscriber in subscribers)
    assert status(relay)["losses"] == 0


def test_a_subscriber_that_is_closed_gets_no_message_inside_a_reply(start, stack, upstream, direct):
    network = stack.enter_context(Middlebox(upstream.port, {"conduit": LAG}, pieces=True))
    relay = linked(start("--upstream", url(network.port), "--upstream-passthrough", "yes"))
    subscriber, keys = Resp3(stack, relay), 100
    subscriber.run(("DBSIZE",), ("SUBSCRIBE", "feed"))
    subscriber.send(("MGET", *["key"] * keys))
    assert subscriber.file.readline() == b"*100\r\n"
    direct.run(("PUBLISH", "feed", "x"))
    eventually(lambda: status(relay)["messages_received"] == 1, "the message")
    direct.run(("CLIENT", "KILL", "TYPE", "pubsub"))
    assert subscriber.take(keys + 1) == [*[""] * keys, MESSAGE]
