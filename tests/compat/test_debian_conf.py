"""The redis.conf of Debian's redis-server package, with flags that keep the server out of the system's folders."""

import codecs

import pytest
from support import CLIENTS, SERVER, assert_delivers, connect

SHIPPED = CLIENTS / "debian/etc/redis/redis.conf"
WAYS_TO_SAVE = {
    "as shipped": lambda text: text,
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "Latin-1 comment": lambda text: b"# caf\xe9\n" + text,
    "byte-order mark": lambda text: codecs.BOM_UTF8 + text,
}


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_it_starts_the_server(start, tmp_path, way):
    text = WAYS_TO_SAVE[way](SHIPPED.read_bytes())
    if SERVER != "aecast":
        # Redis refuses the mark, and enters `dir` as it reads the line, before a flag can override it.
        text = text.removeprefix(codecs.BOM_UTF8).replace(b"\ndir /var/lib/redis", b"\n")
    config, log, pidfile = tmp_path / "redis.conf", tmp_path / "redis.log", tmp_path / "redis.pid"
    config.write_bytes(text + b"slowlog-max-len 77\n")

    server = start(config, "--dir", tmp_path, "--logfile", log, "--pidfile", pidfile, "--daemonize", "no")
    with connect(server.port) as client:
        assert_delivers(client, client)
        assert client.config_get("slowlog-max-len") == {"slowlog-max-len": "77"}, "the file was read to its end"
    assert "Ready to accept connections" in log.read_text()
    assert int(pidfile.read_text()) == server.process.pid

    server.process.terminate()
    assert server.process.wait() == 0
    assert not pidfile.exists()
