"""Logging in and looking around with redis-py, whose parsers expect Redis's exact shapes."""

import pytest
import redis
from redis.utils import str_if_bytes
from support import assert_delivers, connect, receive, subscribed


def test_requirepass_admits_only_the_password(start, protocol):
    server = start("--requirepass", "sesame")
    for password in (None, "wrong"):
        with pytest.raises(redis.AuthenticationError):
            connect(server.port, protocol=protocol, password=password).ping()
    with connect(server.port, protocol=protocol, password="sesame", db=3, client_name="app") as client:
        assert_delivers(client, client)


@pytest.fixture
def reader(server, client, protocol):
    """A user who may only subscribe, and only to news."""
    rules = {"categories": ["+@connection"], "commands": ["+subscribe", "+acl|whoami"], "channels": ["news*"]}
    assert client.acl_setuser("reader", enabled=True, passwords=["+sesame"], **rules)
    with connect(server.port, protocol=protocol, username="reader", password="sesame") as reader:
        yield reader


def test_a_user_is_held_to_its_rules(client, reader):
    assert str_if_bytes(reader.acl_whoami()) == "reader"
    assert_delivers(client, reader)
    with pytest.raises(redis.exceptions.NoPermissionError, match="'publish' command"):
        reader.publish("news", "forged")
    with pytest.raises(redis.exceptions.NoPermissionError, match="channel"), subscribed(reader, "payroll"):
        pass
    denials = [(entry["reason"], entry["object"], entry["username"]) for entry in client.acl_log(2)]
    assert denials == [("channel", "payroll", "reader"), ("command", "publish", "reader")]


def test_a_user_reads_back(client, reader):
    user = client.acl_getuser("reader")
    assert user["enabled"]
    assert user["channels"] == ["&news*"]
    assert user["commands"] == ["+subscribe", "+acl|whoami"]
    assert list(map(str_if_bytes, client.acl_users())) == ["default", "reader"]


def test_losing_a_channel_disconnects_its_subscriber(client, reader):
    with subscribed(reader, "news") as pubsub:
        client.acl_setuser("reader", enabled=True, reset_channels=True)
        assert client.publish("news", "secret") == 0
        with pytest.raises(redis.ConnectionError):
            receive(pubsub)


def test_info(server, client):
    with subscribed(client, "news"):
        client.publish("news", "hello")
        info = client.info("all")
    expected = {"redis_version": "8.8.0", "role": "master", "loading": 0, "pubsub_channels": 1, "pubsub_clients": 1}
    expected |= {"tcp_port": server.port, "process_id": server.process.pid}
    assert {field: info[field] for field in expected} == expected
    assert info["used_memory"] > 0
    assert info["cmdstat_publish"]["calls"] == 1


def test_client_list(server, client, protocol):
    with connect(server.port, protocol=protocol, client_name="listener", db=2) as other, subscribed(other, "news"):
        [listed] = client.client_list(_type="pubsub")
    expected = {"name": "listener", "db": "2", "sub": "1", "flags": "P", "resp": str(protocol), "cmd": "subscribe"}
    assert {field: listed[field] for field in expected} == expected
    assert listed["lib-name"].startswith("redis-py")
    assert client.client_info()["id"] == client.client_id()


def test_slowlog(client):
    assert client.config_set("slowlog-log-slower-than", 0)
    assert client.config_get("slowlog-log-*") == {"slowlog-log-slower-than": "0"}
    client.publish("news", "hello")
    [entry] = client.slowlog_get(1)
    assert entry["command"] == b"PUBLISH news hello"
    assert abs(entry["start_time"] - client.time()[0]) < 60


def test_command(client):
    commands = client.command()
    assert len(commands) == client.command_count()
    assert (commands["publish"]["arity"], commands["subscribe"]["arity"]) == (3, -2)
    assert "pubsub" in commands["publish"]["flags"]


def test_monitor(client, admin):
    admin.ping()
    with client.monitor() as monitor:
        admin.publish("news", "hello")
        seen = monitor.next_command()
    assert (seen["command"], seen["db"], seen["client_type"]) == ("PUBLISH news hello", 0, "tcp")
