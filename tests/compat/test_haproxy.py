"""Debian's HAProxy in front of two relays."""

import csv
import socket
import sysconfig
from contextlib import ExitStack

import pytest
import servers
from support import CLIENTS, HOST, SERVER, background, connect, eventually
from upstreams import Wire, url

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast can be a relay")

ROOT = CLIENTS / "operations"
EXAMPLE = servers.ROOT / "docs/examples/haproxy.cfg"


def haproxy(config_file):
    libraries = {"LD_LIBRARY_PATH": str(ROOT / "usr/lib" / sysconfig.get_config_var("MULTIARCH"))}
    return background([ROOT / "usr/sbin/haproxy", "-f", config_file], env=libraries)


def relays_up(admin_socket):
    """The relays that HAProxy sends new clients to."""
    with socket.socket(socket.AF_UNIX) as admin:
        if admin.connect_ex(str(admin_socket)) != 0:
            return set()
        admin.sendall(b"show stat\n")
        rows = csv.DictReader(admin.makefile())
        return {row["svname"] for row in rows if row["status"] == "UP" and row["check_status"].endswith("L7OK")}


def test_clients_move_to_the_other_relay_and_unready_relays_get_none(tmp_path):
    with servers.running("redis") as upstream, connect(upstream.port) as publisher, ExitStack() as stack:
        metrics_ports = {name: servers.free_port() for name in ("relay-1", "relay-2")}

        def start_relay(name, port=None):
            flags = ("--upstream", url(upstream.port), "--metrics-port", str(metrics_ports[name]))
            return stack.enter_context(servers.running("aecast", *flags, port=port))

        relays = {name: start_relay(name) for name in metrics_ports}
        port, admin = servers.free_port(), tmp_path / "admin"
        text = EXAMPLE.read_text().replace("/run/haproxy/admin.sock", str(admin)).replace("maxconn 9000", "maxconn 90")
        text = text.replace("bind :6379", f"bind {HOST}:{port}")
        for name, address in zip(relays, ("10.0.0.11", "10.0.0.12"), strict=True):
            text = text.replace(f"{address}:6379 port 9121", f"{HOST}:{relays[name].port} port {metrics_ports[name]}")
        assert "10.0.0." not in text
        (tmp_path / "haproxy.cfg").write_text(text)
        stack.enter_context(haproxy(tmp_path / "haproxy.cfg"))
        eventually(lambda: relays_up(admin) == set(relays), "both relays")

        def subscriber():
            return stack.enter_context(Wire(port)).subscribe("subscribe", "news")

        subscribers = [subscriber(), subscriber()]
        assert publisher.pubsub_numsub("news") == [(b"news", 2)], "each relay has one of them"
        for name, relay in relays.items():
            publisher.publish("news", "before")
            assert [wire.read()[-1] for wire in subscribers] == [b"before"] * 2
            relay.process.terminate()
            assert relay.process.wait() == 0
            # A subscriber of that relay is closed, and reconnects as a client library would.
            subscribers = [wire if wire.call("PING") else subscriber() for wire in subscribers]
            assert publisher.publish("news", "after") == 1
            assert [wire.read()[-1] for wire in subscribers] == [b"after"] * 2
            eventually(lambda name=name: name not in relays_up(admin), "HAProxy to notice")
            start_relay(name, relay.port)
            eventually(lambda: relays_up(admin) == set(relays), "both relays")

        upstream.process.terminate()
        eventually(lambda: relays_up(admin) == set(), "relays without an upstream to be taken out")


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
