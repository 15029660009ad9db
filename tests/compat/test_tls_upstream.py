"""Which upstreams a relay accepts over TLS. One that it refuses must never see a command."""

from contextlib import ExitStack

import certificates
import pytest
import servers
from certificates import PASSPHRASE, identity
from support import HOST, SERVER, assert_delivers, connect, eventually
from upstreams import OPEN, SLOTS, call, linked, status

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast is a relay")

ACCEPTED = None
WRONG_NAME = "hostname mismatch"
LOGIN = ":secret@"

# What the set-up is: the relay's complaint, the upstream's certificate, the host in the URL, and the relay's settings.
SET_UPS = {
    "by name": (ACCEPTED, "server", "localhost", {}),
    "by address": (ACCEPTED, "server", HOST, {}),
    "self-signed": (ACCEPTED, "self-signed", "localhost", {"ca_cert_file": "self-signed.crt"}),
    "self-signed and no authority": (ACCEPTED, "self-signed-leaf", HOST, {"ca_cert_file": "self-signed-leaf.crt"}),
    "v1": (ACCEPTED, "v1", "localhost", {}),
    "only a common name": (ACCEPTED, "name-in-subject", "localhost", {}),
    "a common name beside an address": (ACCEPTED, "name-beside-address", "localhost", {}),
    "a common name outside the root's constraints": (
        "permitted subtree violation",
        "subject-outside-constraints",
        HOST,
        {"ca_cert_file": "narrow-root.crt", "server_name": "redis.example.org"},
    ),
    "an address as the common name": (ACCEPTED, "address-in-subject", HOST, {}),
    "an intermediate as the authority": (ACCEPTED, "under-intermediate", HOST, {"ca_cert_file": "intermediate.crt"}),
    "a server name": (ACCEPTED, "elsewhere", HOST, {"server_name": "redis.example.com"}),
    "a server name under a wildcard": (ACCEPTED, "wildcard", HOST, {"server_name": "redis.example.com"}),
    "an unknown authority": ("certificate verify failed", "stranger", "localhost", {}),
    "the system's authorities": ("certificate verify failed", "server", "localhost", {"ca_cert_file": None}),
    "self-signed and unknown": ("self-signed certificate", "self-signed", "localhost", {}),
    "expired": ("certificate has expired", "expired", "localhost", {}),
    "only for clients": ("certificate purpose", "for-clients", "localhost", {}),
    "a name where the URL has an address": (WRONG_NAME, "name-only", HOST, {}),
    "a common name where the URL has an address": (WRONG_NAME, "name-in-subject", HOST, {}),
    "a common name beside other names": (WRONG_NAME, "elsewhere", "localhost", {}),
    "pinned, under a wrong name": (WRONG_NAME, "elsewhere", HOST, {"ca_cert_file": "elsewhere.crt"}),
    "self-signed, under a wrong name": (
        WRONG_NAME,
        "self-signed",
        HOST,
        {"ca_cert_file": "self-signed.crt", "server_name": "redis.example.com"},
    ),
    "the URL's name beside a server name": (WRONG_NAME, "server", "localhost", {"server_name": "redis.example.com"}),
}


@pytest.fixture
def start_redis(certificate_folder):
    """Starts a Redis that shows a certificate, and returns its plain port and its TLS port."""
    with ExitStack() as stack:

        def start_redis(shown, *more):
            port = servers.free_port()
            flags = certificates.flags(certificate_folder, "tls", identity(shown) | {"ca_cert_file": "root.crt"})
            return stack.enter_context(servers.running("redis", "--tls-port", str(port), *flags, *more)).port, port

        yield start_redis


@pytest.fixture
def start_relay(start, certificate_folder):
    def start_relay(url, settings):
        settings = {"ca_cert_file": "root.crt", **identity("client"), **settings}
        return start("--upstream", url, *certificates.flags(certificate_folder, "upstream-tls", settings), *OPEN)

    return start_relay


def wait_for_complaint(relay, text):
    eventually(lambda: text in str(status(relay)["last_error"]), f"the relay to say: {text}")


@pytest.mark.parametrize("set_up", SET_UPS)
def test_which_upstream_is_accepted(start_redis, start_relay, set_up):
    complaint, shown, host, settings = SET_UPS[set_up]
    plain_port, port = start_redis(shown, "--requirepass", "secret")
    relay = start_relay(f"rediss://{LOGIN}{host}:{port}", settings)
    if complaint is ACCEPTED:
        with connect(linked(relay).port) as client:
            assert_delivers(client, client)
        return
    wait_for_complaint(relay, complaint)
    with connect(plain_port, password="secret", protocol=2) as admin:
        assert "cmdstat_hello" not in admin.info("commandstats")
        assert admin.info("commandstats")["cmdstat_auth"]["calls"] == 1, "only this connection has logged in"


def test_an_encrypted_key(start_redis, start_relay):
    _, port = start_redis("server")
    settings = {"cert_file": "server.crt", "key_file": "encrypted.key", "key_file_pass": PASSPHRASE}
    linked(start_relay(f"rediss://localhost:{port}", settings))


@pytest.mark.parametrize(
    ("shown", "is_accepted"), [("name-only", True), ("address-in-subject", True), ("elsewhere", False)]
)
def test_a_node_of_a_cluster_may_hold_its_address_or_the_name_in_the_url(start_redis, start_relay, shown, is_accepted):
    buses = [str(servers.free_port()) for _ in range(2)]
    in_cluster = ("--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-port")
    seed, seed_tls = start_redis("name-only", *in_cluster, buses[0])
    other, other_tls = start_redis(shown, *in_cluster, buses[1])
    call(seed, "CLUSTER", "ADDSLOTSRANGE", 0, SLOTS // 2)
    call(other, "CLUSTER", "ADDSLOTSRANGE", SLOTS // 2 + 1, SLOTS - 1)
    call(seed, "CLUSTER", "MEET", HOST, other_tls, buses[1])
    for node in (seed, other):
        eventually(lambda node=node: b"cluster_state:ok" in call(node, "CLUSTER", "INFO"), "the cluster to form")

    relay = start_relay(f"rediss://localhost:{seed_tls}", {})
    if is_accepted:
        eventually(lambda: status(relay)["shards_up"] == 2, "links to both nodes")
    else:
        wait_for_complaint(relay, WRONG_NAME)
        assert status(relay)["shards_up"] < 2


@pytest.mark.parametrize("limit", ["1", "20kb", "127kb", "0"])
def test_passed_replies_arrive_whole_however_little_room_the_client_has(start, start_redis, certificate_folder, limit):
    plain_port, port = start_redis("server", "--tls-auth-clients", "no")
    relay = start(
        *("--upstream", f"rediss://localhost:{port}", "--upstream-passthrough", "yes"),
        *("--upstream-tls-ca-cert-file", certificate_folder / "root.crt"),
        *("--client-output-buffer-limit", f"normal {limit} 0 0"),
    )
    value = bytes(range(251)) * 60
    call(plain_port, "SET", "key", value)
    with connect(linked(relay).port, decode_responses=False) as client:
        assert [client.get("key") for _ in range(20)] == [value] * 20
