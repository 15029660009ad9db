"""TLS as OpenSSL's clients speak it: redis-py and redis-cli, with and without a certificate of their own."""

import asyncio
import ssl

import pytest
import redis
import redis.asyncio
import servers
from support import (
    DEADLINE_SECONDS,
    HOST,
    assert_delivers,
    connect,
    receive,
    redis_tool,
    run,
    subscribed,
)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """A folder with an authority, the certificates that it signed, and a stranger's self-signed one."""
    folder = tmp_path_factory.mktemp("tls")
    leaf = f"-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{HOST}"
    signed = f"{leaf} -CA ca.crt -CAkey ca.key"
    authority = "-addext keyUsage=keyCertSign"
    holders = {"ca": authority, "server": signed, "renewed": signed, "client": signed, "stranger": leaf}
    for name, options in holders.items():
        algorithm = "rsa:2048" if name == "server" else "ec -pkeyopt ec_paramgen_curve:P-256"
        request = f"openssl req -x509 -newkey {algorithm} -noenc -subj /CN={name} -keyout {name}.key -out {name}.crt"
        run(f"{request} {options}".split(), cwd=folder)
    return folder


@pytest.fixture
def start_tls(start, keys):
    """Starts a server, and returns its plain port and its TLS port."""

    def start_tls(*flags):
        port = servers.free_port()
        identity = ["--tls-cert-file", keys / "server.crt", "--tls-key-file", keys / "server.key"]
        return start("--tls-port", port, "--tls-ca-cert-file", keys / "ca.crt", *identity, *flags).port, port

    return start_tls


def tls_options(keys, holder=None):
    identity = {"ssl_certfile": f"{keys}/{holder}.crt", "ssl_keyfile": f"{keys}/{holder}.key"} if holder else {}
    return {"ssl": True, "ssl_ca_certs": f"{keys}/ca.crt", **identity}


def test_a_client_certificate_is_required_by_default(start_tls, keys, protocol):
    _, port = start_tls()
    for holder in (None, "stranger"):
        with pytest.raises(redis.ConnectionError):
            connect(port, protocol=protocol, **tls_options(keys, holder)).ping()
    with connect(port, protocol=protocol, **tls_options(keys, "client")) as client:
        assert_delivers(client, client)


@pytest.mark.parametrize("setting", ["no", "optional"])
def test_large_messages_cross_between_plain_and_tls(start_tls, keys, setting):
    plain_port, port = start_tls("--tls-auth-clients", setting)
    payload = bytes(range(256)) * 8192
    plain, secure = connect(plain_port), connect(port, **tls_options(keys))
    with plain, secure, subscribed(plain, "news") as first, subscribed(secure, "news") as second:
        for publisher in (plain, secure):
            assert publisher.publish("news", payload) == 2
            assert receive(first) == receive(second) == ("message", b"news", payload)


def test_asyncio(start_tls, keys, protocol):
    _, port = start_tls()

    async def main():
        client = redis.asyncio.Redis(host=HOST, port=port, protocol=protocol, **tls_options(keys, "client"))
        async with client, client.pubsub() as pubsub:
            await pubsub.subscribe("news")
            await pubsub.get_message(timeout=DEADLINE_SECONDS)
            await client.publish("news", "hello")
            return await pubsub.get_message(timeout=DEADLINE_SECONDS)

    assert asyncio.run(main())["data"] == b"hello"


def test_redis_cli(start_tls, keys):
    plain_port, port = start_tls()
    flags = ["--tls", "--cacert", "ca.crt", "--cert", "client.crt", "--key", "client.key"]
    with connect(plain_port) as plain, subscribed(plain, "news") as pubsub:
        assert run(redis_tool("redis-cli", port, *flags, "publish", "news", "hello"), cwd=keys) == "1\n"
        assert receive(pubsub) == ("message", b"news", b"hello")


@pytest.mark.parametrize(
    "options", ["", "-maxfraglen 512", "-record_padding 4096", "-ciphersuites TLS_AES_128_CCM_SHA256", "-tls1_2"]
)
def test_unusual_records(start_tls, options):
    suites = "TLS_AES_256_GCM_SHA384:TLS_AES_128_CCM_SHA256"
    _, port = start_tls("--tls-auth-clients", "no", "--tls-ciphersuites", suites)
    text = "x" * 50_000
    client = f"openssl s_client -quiet -nocommands -connect {HOST}:{port} {options}"
    assert run(client.split(), input=f"ECHO {text}\r\nQUIT\r\n".encode()).endswith(f"\r\n{text}\r\n+OK\r\n")


def test_a_new_certificate_drops_nobody(start_tls, keys):
    _, port = start_tls("--tls-auth-clients", "no")
    with connect(port, **tls_options(keys)) as client, subscribed(client, "news") as pubsub:
        assert client.config_set("tls-cert-file", f"{keys}/renewed.crt", "tls-key-file", f"{keys}/renewed.key")
        assert ssl.get_server_certificate((HOST, port)) == (keys / "renewed.crt").read_text()
        assert client.publish("news", "hello") == 1
        assert receive(pubsub) == ("message", b"news", b"hello")
