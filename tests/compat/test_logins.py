"""Through a relay a client is the same user at the store, and a login that works on the store alone works too."""

import ssl

import certificates
import pytest
import redis
import servers
from certificates import identity
from stores import ON, Talk, start_relay, start_store, with_redis_6
from support import HOST, SERVER, connect, eventually
from upstreams import OPEN, call, linked

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast is a relay")

NOAUTH = b"-NOAUTH Authentication required.\r\n"
VALUE = b"$1\r\nv\r\n"


def tls_flags(folder, port):
    files = certificates.flags(folder, "tls", identity("server") | {"ca_cert_file": "root.crt"})
    return ("--tls-port", port, "--tls-auth-clients-user", "CN", *files)


@pytest.mark.parametrize("password", ["secret", ""])
def test_no_client_gets_the_identity_of_the_relays_certificate(
    stack, start, peer, certificate_folder, protocol, password
):
    port = servers.free_port()
    relays_user = ("--user", "client", "on", "~*", "&*", "+@all")
    store = start_store(stack, peer, *tls_flags(certificate_folder, port), *relays_user, "--masterauth", "hidden")
    with Talk(store.port) as admin:
        admin.ok(f"SET k v; ACL SETUSER default -config {f'>{password}' if password else 'nopass'}")
    shown = certificates.flags(certificate_folder, "upstream-tls", identity("client") | {"ca_cert_file": "root.crt"})
    relay = linked(start("--upstream", f"rediss://localhost:{port}", *shown, *OPEN, *ON))
    with Talk(relay.port) as client:
        for _ in range(2):
            client.call(f"HELLO {protocol}")
            assert client.call("CONFIG GET masterauth").startswith(NOAUTH if password else b"-NOPERM")
            assert b"hidden" not in client.call("CONFIG GET *")
            assert client.call("GET k") == (NOAUTH if password else VALUE)
            if password:
                assert client.each("AUTH wrong; GET k")[1] == NOAUTH
                assert client.ok("AUTH secret").call("GET k") == VALUE
            client.call("RESET")


@pytest.mark.parametrize("at_store", [">pw", "nopass"])
def test_a_client_with_a_certificate_is_not_the_stores_default_user(stack, start, peer, certificate_folder, at_store):
    rules = ("~app:*", "+@all")
    store = start_store(stack, peer, "--user", "alice", "on", at_store, *rules)
    call(store.port, "MSET", "private", "v", "app:k", "v")
    port = servers.free_port()
    start_relay(start, store, *tls_flags(certificate_folder, port), "--user", "alice", "on", ">pw", *rules)
    tls = ssl.create_default_context(cafile=certificate_folder / "root.crt")
    tls.load_cert_chain(certificate_folder / "alice.crt", certificate_folder / "alice.key")
    script = "EVAL return(redis.call('GET','private')) 0"
    with Talk(port, tls=tls) as client:
        assert client.each("ACL WHOAMI; PUBLISH nothing m")[0] == b"$5\r\nalice\r\n"
        if at_store != "nopass":
            assert client.call(script).startswith(b"-NOAUTH The upstream cannot see this client's certificate")
            client.ok("AUTH alice pw")
        assert b"No permissions to access a key" in client.call(script)
        assert client.call("GET app:k") == VALUE


class Rotating(redis.CredentialProvider):
    password = "old"

    def get_credentials(self):
        return "app", self.password


@with_redis_6
def test_a_library_logs_in_afresh_after_its_password_is_rotated(stack, start, peer, protocol):
    user = ("--user", "app", "on", ">old", "~*", "+@all")
    store = start_store(stack, peer, *user)
    relay = start_relay(start, store, *user)
    provider = Rotating()
    with redis.Redis(HOST, relay.port, protocol=protocol, credential_provider=provider) as client:
        first_id = client.client_id()
        provider.password = "new"
        for server in (store, relay):
            call(server.port, "ACL", "SETUSER", "app", ">new", "<old")
        assert client.info()["server_name"] == "aecast"
        assert client.client_id() == first_id, "only a data command needs the store"
        assert client.incr("count") == 1
        assert client.client_id() != first_id
    eventually(lambda: "upstream-login" in relay.log.read_text(), "the reason in the log")


def test_every_login_that_has_gone_out_of_date_closes_its_client(stack, start, peer):
    store = start_store(stack, peer)
    relay, open_relay = start_relay(start, store), start_relay(start, store)
    admin, before_any_password, judged_by_store = (
        stack.enter_context(Talk(it.port)) for it in (store, relay, open_relay)
    )
    before_any_password.ok("CONFIG SET requirepass old")
    admin.ok("CONFIG SET requirepass old")
    judged_by_store.ok("AUTH old")
    admin.ok("CONFIG SET requirepass new")
    assert before_any_password.call("GET k") == judged_by_store.call("GET k") == b""


def test_a_login_that_was_never_right_is_told_so(stack, start, peer, protocol):
    relay = start_relay(start, start_store(stack, peer), "--user", "app", "on", ">pw", "~*", "+@all")
    client = stack.enter_context(redis.Redis(HOST, relay.port, protocol=protocol, username="app", password="pw"))
    with pytest.raises(redis.AuthenticationError, match="invalid username-password pair"):
        client.get("k")


@with_redis_6
def test_a_user_needs_no_right_but_that_to_its_command(stack, start, peer, protocol):
    user = ("--user", "app", "on", ">pw", "~*", "+get")
    store = start_store(stack, peer, *user)
    with connect(store.port, db=1) as admin:
        admin.set("k", "v")
    relay = start_relay(start, store, *user)
    login = "AUTH app pw" if protocol == 2 else "HELLO 3 AUTH app pw"
    for server in (store, relay):
        with Talk(server.port) as client:
            assert client.each(f"{login}; GET k")[-1] in (b"$-1\r\n", b"_\r\n")
        with Talk(server.port) as client:
            assert client.each(f"SELECT 1; {login}; GET k")[-1] == VALUE
