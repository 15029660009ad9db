"""Debian's HAProxy in front of two relays."""

import pytest
import servers
from balancer import Balanced, haproxy, relays_up
from support import HOST, SERVER, connect, eventually
from upstreams import Wire, url

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast can be a relay")


def test_clients_move_to_the_other_relay_and_unready_relays_get_none(stack, tmp_path):
    upstream = stack.enter_context(servers.running("redis"))
    publisher = stack.enter_context(connect(upstream.port))
    balanced = Balanced(stack, tmp_path, (upstream.port, upstream.port))

    def subscriber():
        return stack.enter_context(Wire(balanced.port)).subscribe("subscribe", "news")

    subscribers = [subscriber(), subscriber()]
    assert publisher.pubsub_numsub("news") == [(b"news", 2)], "each relay has one of them"
    for name, other in [("relay-1", "relay-2"), ("relay-2", "relay-1")]:
        publisher.publish("news", "before")
        assert [wire.read()[-1] for wire in subscribers] == [b"before"] * 2
        balanced.stop(name)
        # A subscriber of that relay is closed, and reconnects as a client library would.
        subscribers = [wire if wire.call("PING") else subscriber() for wire in subscribers]
        assert publisher.publish("news", "after") == 1
        assert [wire.read()[-1] for wire in subscribers] == [b"after"] * 2
        balanced.wait_until_up(other)
        balanced.start_again(name)

    upstream.process.terminate()
    balanced.wait_until_up()


def test_redis_check_takes_out_a_relay_whose_ping_checks_the_upstream(start, stack, tmp_path):
    upstream, admin = stack.enter_context(servers.running("redis")), tmp_path / "admin"
    relays = {it: start("--upstream", url(upstream.port), "--ping-checks-upstream", it) for it in ("yes", "no")}
    lines = ["global", f"stats socket {admin}", "maxconn 90", "listen relays", f"bind {HOST}:{servers.free_port()}"]
    lines += ["option redis-check", "timeout check 500ms"]
    lines += [f"server {name} {HOST}:{relay.port} check inter 100ms" for name, relay in relays.items()]
    (tmp_path / "haproxy.cfg").write_text("\n".join(lines) + "\n")
    stack.enter_context(haproxy(tmp_path / "haproxy.cfg"))
    eventually(lambda: relays_up(admin) == {"yes", "no"}, "both relays")
    upstream.process.terminate()
    upstream.process.wait()
    eventually(lambda: relays_up(admin) == {"no"}, "one to be taken out")
    stack.enter_context(servers.running("redis", port=upstream.port))
    eventually(lambda: relays_up(admin) == {"yes", "no"}, "it to come back")
