"""CLIENT TRACKING ... REDIRECT and CLIENT UNBLOCK take the ids that the relay gave out.

Most tests run on the store alone too, which proves the bytes that they expect.
"""

import random

import pytest
from stores import Talk, start_relay, start_store, with_redis_6
from support import SERVER, eventually
from upstreams import call

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast is a relay")

LISTEN = "SUBSCRIBE __redis__:invalidate"


@pytest.fixture
def store(stack, peer):
    return start_store(stack, peer)


@pytest.fixture(params=["alone", "relayed"])
def talk(request, stack, start, store):
    port = store.port
    if request.param == "relayed":
        port = start_relay(start, store).port
        # The two servers must not happen to give a client the same id.
        for _ in range(20):
            call(store.port, "PING")
    return lambda: stack.enter_context(Talk(port))


def invalidation(protocol, key):
    head = {2: b"*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate", 3: b">2\r\n$10\r\ninvalidate"}[protocol]
    return head + b"\r\n*1\r\n$1\r\n%s\r\n" % key


@with_redis_6
@pytest.mark.parametrize("subscribes_first", [True, False])
def test_invalidations_go_to_the_client_that_is_named(talk, store, protocol, subscribes_first):
    tracker, target = talk(), talk()
    target.call(f"HELLO {protocol}")
    target_id = target.id()
    steps = [lambda: target.call(LISTEN), lambda: tracker.ok(f"CLIENT TRACKING ON REDIRECT {target_id} NOLOOP")]
    for step in steps if subscribes_first else reversed(steps):
        step()
    assert tracker.each("CLIENT GETREDIR; GET a; GET b")[0] == b":%d\r\n" % target_id
    for key in (b"a", b"b"):
        call(store.port, "SET", key, "new")
        assert target.read() == invalidation(protocol, key)


def test_a_resp2_cache_redirects_to_itself_and_can_come_back_for_data(talk, store):
    cache, writer = talk(), talk()
    cache.ok(f"CLIENT TRACKING on REDIRECT {cache.id()} BCAST PREFIX redirect PREFIX a")
    for _ in range(2):
        cache.each(f"{LISTEN}; SUBSCRIBE news")
        for _ in range(50):
            writer.each("SET a 1; PUBLISH news m")
            assert cache.read() == invalidation(2, b"a")
            assert cache.read().endswith(b"news\r\n$1\r\nm\r\n")
        writer.ok("FLUSHALL")
        assert cache.read().endswith(b"__redis__:invalidate\r\n$-1\r\n")
        cache.each("UNSUBSCRIBE news; UNSUBSCRIBE")
        writer.ok("SET a 2")
        assert cache.each("PING; GET missing; HGETALL missing") == [b"+PONG\r\n", b"$-1\r\n", b"*0\r\n"]


def test_a_tracker_hears_of_its_target_by_the_same_id(talk, store):
    tracker, target = talk(), talk()
    target_id = target.ok("CLIENT SETNAME target").id()
    tracker.call("HELLO 3")
    assert tracker.call("CLIENT TRACKING ON REDIRECT 9999").startswith(b"-ERR The client ID you want")
    assert tracker.call("CLIENT TRACKING ON REDIRECT x").startswith(b"-ERR value is not an integer")
    assert tracker.call("CLIENT TRACKING ON REDIRECT") == b"-ERR syntax error\r\n"
    tracker.ok(f"CLIENT TRACKING ON REDIRECT {target_id}")
    for reply in (tracker.call("CLIENT TRACKINGINFO"), tracker.each("MULTI; CLIENT TRACKINGINFO; GET a; EXEC")[-1]):
        assert b"redirect\r\n:%d\r\n" % target_id in reply
    assert b"name=target" in call(store.port, "CLIENT", "LIST")
    target.close()
    eventually(lambda: b"name=target" not in call(store.port, "CLIENT", "LIST"), "the target to go")
    call(store.port, "SET", "a", "new")
    assert tracker.read() == b">2\r\n$21\r\ntracking-redir-broken\r\n:%d\r\n" % target_id


@with_redis_6
def test_unblock_wakes_the_client_that_is_named(talk):
    admin, idle, *workers = (talk() for _ in range(4))
    ids = [worker.id() for worker in workers]
    for worker in workers:
        worker.send("BLPOP jobs 0")
    eventually(lambda: b"blocked_clients:2" in admin.call("INFO clients"), "the workers to block")
    for number in {*range(100)} - {*ids} | {idle.id()}:
        assert admin.call(f"CLIENT UNBLOCK {number}") == b":0\r\n"
    assert admin.call(f"CLIENT UNBLOCK {ids[0]} SOMEHOW").startswith(b"-ERR CLIENT UNBLOCK reason")
    assert admin.call(f"CLIENT UNBLOCK {ids[0]}") == b":1\r\n"
    assert admin.each(f"MULTI; CLIENT UNBLOCK {ids[1]} ERROR; EXEC")[-1] == b"*1\r\n:1\r\n"
    assert [worker.read()[:10] for worker in workers] == [b"*-1\r\n", b"-UNBLOCKED"]


def test_a_target_that_resets_takes_its_trackers_with_it(start, store):
    relay = start_relay(start, store)
    with Talk(relay.port) as tracker, Talk(relay.port) as target:
        tracker.ok(f"CLIENT TRACKING ON REDIRECT {target.id()}")
        assert target.each("RESET; PING") == [b"+RESET\r\n", b"+PONG\r\n"]
        assert tracker.read() == b""


REQUESTS = [
    *("CLIENT TRACKING ON REDIRECT {own}", "CLIENT TRACKING ON REDIRECT {other}", "CLIENT TRACKING OFF"),
    *("CLIENT GETREDIR", "CLIENT TRACKINGINFO", "CLIENT UNBLOCK {other}", "HELLO 2", "HELLO 3", "AUTH ann pw"),
    *("SUBSCRIBE c", "UNSUBSCRIBE c", "UNSUBSCRIBE c", "GET a", "HGETALL h", "SELECT 1", "CONFIG GET maxmemory"),
    *("MULTI; SUBSCRIBE c; EXEC", "MULTI; GET a; MULTI; EXEC", "MULTI; GET a; EXEC x", "MULTI; HELLO 3; EXEC"),
]


def play(port, store, seed):
    """All that two clients hear for some random pipelines, between which a third now and then changes a key."""
    chance, heard = random.Random(seed), []
    with Talk(store.port) as writer, Talk(port) as first, Talk(port) as second:
        writer.ok("FLUSHALL")
        ids = {first: first.id(), second: second.id()}
        names = {b":%d\r\n" % number: b"client %d" % n for n, number in enumerate(ids.values())}
        for _ in range(20):
            client, other = chance.sample([first, second], 2)
            if chance.random() < 0.2:
                writer.ok("SET a 1")
                heard += [*hear_all(client, []), *hear_all(other, [])]
            requests = chance.choices(REQUESTS, k=chance.choice([1, 3]))
            heard += hear_all(client, [it.format(own=ids[client], other=ids[other]) for it in requests])
    for number, name in names.items():
        heard = [reply.replace(number, name) for reply in heard]
    return heard


def hear_all(client, requests):
    """Of a reply to HELLO only the header is kept, which shows the protocol."""
    client.send("; ".join([*requests, "PING end"]))
    while not (reply := client.read()).endswith(b"\r\nend\r\n"):
        assert reply, "the client was closed"
        yield reply[:3] if b"server\r\n" in reply else reply


def test_random_pipelines_get_the_bytes_of_redis(stack, start):
    user = ("--user", "ann", "on", ">pw", "~*", "&*", "+@all")
    store = start_store(stack, "redis", *user)
    relay = start_relay(start, store, *user)
    # An id must not be mistaken for a count of subscriptions.
    assert call(relay.port, "CLIENT", "ID") > 1
    for seed in range(60):
        assert play(relay.port, store, seed) == play(store.port, store, seed), f"seed {seed}"
