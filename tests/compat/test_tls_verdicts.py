"""The same files and `tls-*` settings, given to a live Redis and to aecast, must get the same verdict."""

import os
import re
import socket
import ssl
import subprocess
import time
import warnings
from contextlib import contextmanager

import certificates
import pytest
import servers
from certificates import PASSPHRASE, identity
from support import DEADLINE_SECONDS, HOST, SERVER, connect

ADMITTED, REFUSED, NO_START = "admitted", "refused", "no start"
TLS11, TLS12, TLS13 = ssl.TLSVersion.TLSv1_1, ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3
# Lets in the weak certificates and old versions that some rows need.
LAX = "DEFAULT:@SECLEVEL=0"
ORDINARY = {**identity("server"), "ca_cert_file": "root.crt"}

pytestmark = pytest.mark.filterwarnings("ignore:ssl.TLSVersion.TLSv1_1 is deprecated")


def trusting(*names):
    return {"ca_cert_file": "+".join(f"{name}.crt" for name in names)}


def in_folder(name):
    return {"ca_cert_file": None, "ca_cert_dir": name}


def showing(*chain):
    return {"shown": chain}


# What the set-up is: the verdict, the server's settings beside the ORDINARY ones, and the client's options.
SET_UPS = {
    "ordinary": (ADMITTED, {}, {}),
    "no client certificate": (REFUSED, {}, showing()),
    "none, and optional": (ADMITTED, {"auth_clients": "optional"}, showing()),
    "a stranger": (REFUSED, {}, showing("stranger")),
    "a stranger with its root": (REFUSED, {}, showing("stranger", "other-root")),
    "a stranger, and optional": (REFUSED, {"auth_clients": "optional"}, showing("stranger")),
    "a stranger, and not asked": (ADMITTED, {"auth_clients": "no"}, showing("stranger")),
    "an expired client": (REFUSED, {}, showing("expired")),
    "a client from the future": (REFUSED, {}, showing("future")),
    "an expired root": (REFUSED, trusting("expired-root"), showing("under-expired-root")),
    "an expired root beside a good one": (ADMITTED, trusting("expired-root", "root"), {}),
    "an expired intermediate": (REFUSED, {}, showing("under-expired-intermediate", "expired-intermediate")),
    "a root that is no authority": (REFUSED, trusting("no-authority"), showing("under-no-authority")),
    "a root that may not sign": (REFUSED, trusting("no-signer"), showing("under-no-signer")),
    "a client signed by a client": (REFUSED, {}, showing("under-client", "client")),
    "a chain that is too long": (
        REFUSED,
        trusting("childless-root"),
        showing("under-forbidden-intermediate", "forbidden-intermediate"),
    ),
    "a name outside the root's constraints": (REFUSED, trusting("narrow-root"), showing("under-narrow-root")),
    "a common name inside them": (ADMITTED, trusting("narrow-root"), showing("subject-inside-constraints")),
    "a common name outside them": (REFUSED, trusting("narrow-root"), showing("subject-outside-constraints")),
    "a root marked as trusted": (ADMITTED, trusting("trusted-root"), {}),
    "a root marked as rejected": (REFUSED, trusting("rejected-root"), {}),
    "a client that shows its intermediate": (ADMITTED, {}, showing("under-intermediate", "intermediate")),
    "a client that lacks its intermediate": (REFUSED, {}, showing("under-intermediate")),
    "a client's intermediate in the CA file": (
        ADMITTED,
        trusting("root", "intermediate"),
        showing("under-intermediate"),
    ),
    "only an intermediate in the CA file": (REFUSED, trusting("intermediate"), showing("under-intermediate")),
    "only the client itself in the CA file": (REFUSED, trusting("client"), {}),
    "a server that shows its intermediate": (ADMITTED, identity("under-intermediate", "intermediate"), {}),
    "a server that lacks its intermediate": (REFUSED, identity("under-intermediate"), {}),
    "a server's intermediate in the CA file": (
        ADMITTED,
        identity("under-intermediate") | trusting("root", "intermediate"),
        {},
    ),
    "a server's intermediate alone in the CA file": (
        ADMITTED,
        identity("under-intermediate") | trusting("intermediate") | {"auth_clients": "no"},
        {},
    ),
    "an expired server": (REFUSED, identity("expired"), {}),
    "a hashed folder": (ADMITTED, in_folder("hashed"), {}),
    "a folder without hashed names": (REFUSED, in_folder("unhashed"), {}),
    "a missing folder": (REFUSED, in_folder("missing"), {}),
    "a folder beside a file": (ADMITTED, trusting("other-root") | {"ca_cert_dir": "hashed"}, {}),
    "nsCertType server": (REFUSED, {}, showing("netscape-server")),
    "nsCertType client": (ADMITTED, {}, showing("netscape-client")),
    "a client only for servers": (REFUSED, {}, showing("for-servers")),
    "a client only for clients": (ADMITTED, {}, showing("for-clients")),
    "a client only for encipherment": (REFUSED, {}, showing("for-encipherment")),
    "an unknown critical extension": (REFUSED, {}, showing("unknown-extension")),
    "a v1 root": (ADMITTED, trusting("v1-root"), showing("under-v1-root")),
    "a PSS signature": (ADMITTED, trusting("rsa-root"), showing("pss-signed")),
    **{
        f"{name} as server, client and authority": (
            ADMITTED,
            identity(name) | trusting(name),
            showing(name) | {"trusted": name},
        )
        for name in ("self-signed", "self-signed-leaf")
    },
    **{
        f"{name} at both ends, {version.name}": (ADMITTED, identity(name), showing(name) | {"version": version})
        for name in ("v1", "rsa-2048", "rsa-pss", "p-384", "p-521", "ed25519", "sha-512")
        for version in (TLS12, TLS13)
    },
    "an RSA-1024 server": (NO_START, identity("rsa-1024"), {}),
    "an RSA-1024 server at level 0": (NO_START, identity("rsa-1024") | {"ciphers": LAX}, {}),
    "an RSA-1024 client": (REFUSED, {}, showing("rsa-1024")),
    "an RSA-1024 client at level 0": (ADMITTED, {"ciphers": LAX}, showing("rsa-1024")),
    "a SHA-1 client": (REFUSED, {}, showing("sha-1")),
    "a SHA-1 client at level 0": (ADMITTED, {"ciphers": LAX}, showing("sha-1")),
    "an RSA-2048 client at level 2": (ADMITTED, {"ciphers": "DEFAULT@SECLEVEL=2"}, showing("rsa-2048")),
    "an RSA-2048 client at level 3": (REFUSED, {"ciphers": "DEFAULT:@SECLEVEL=3"}, showing("rsa-2048")),
    "a P-256 client at level 3": (ADMITTED, {"ciphers": "DEFAULT:@SECLEVEL=3"}, {}),
    "an RSA-2048 server at level 3": (REFUSED, identity("rsa-2048") | {"ciphers": "DEFAULT:@SECLEVEL=3"}, {}),
    "an encrypted key": (ADMITTED, {"key_file": "encrypted.key", "key_file_pass": PASSPHRASE}, {}),
    "an old encrypted key": (ADMITTED, {"key_file": "encrypted-traditional.key", "key_file_pass": PASSPHRASE}, {}),
    "a wrong passphrase": (NO_START, {"key_file": "encrypted.key", "key_file_pass": "wrong"}, {}),
    "a missing passphrase": (NO_START, {"key_file": "encrypted.key"}, {}),
    "a needless passphrase": (ADMITTED, {"key_file_pass": PASSPHRASE}, {}),
    "a key in the old form": (ADMITTED, {"key_file": "traditional.key"}, {}),
    "a key in DER": (NO_START, {"key_file": "der.key"}, {}),
    "a certificate in DER": (NO_START, {"cert_file": "der.crt"}, {}),
    "a certificate with text around it": (ADMITTED, {"cert_file": "annotated.crt"}, {}),
    "a certificate saved on Windows": (ADMITTED, {"cert_file": "windows.crt"}, {}),
    "one file for both": (ADMITTED, dict.fromkeys(("cert_file", "key_file"), "server.crt+server.key"), {}),
    "one file, key first": (ADMITTED, dict.fromkeys(("cert_file", "key_file"), "server.key+server.crt"), {}),
    "another's key": (NO_START, {"key_file": "client.key"}, {}),
    "no key": (NO_START, {"key_file": None}, {}),
    "no authority": (NO_START, {"ca_cert_file": None}, {}),
    "no authority, and optional": (NO_START, {"ca_cert_file": None, "auth_clients": "optional"}, {}),
    "no authority, and not asked": (ADMITTED, {"ca_cert_file": None, "auth_clients": "no"}, {}),
    "an empty CA file": (NO_START, {"ca_cert_file": "empty"}, {}),
    "a missing CA file that is not needed": (NO_START, {"ca_cert_file": "missing", "auth_clients": "no"}, {}),
    "host:port as the server's name": (ADMITTED, {}, {"server_name": "localhost:6379"}),
    "TLS 1.1": (REFUSED, {"ciphers": LAX}, {"version": TLS11}),
    "TLS 1.1 if named": (REFUSED, {"protocols": "TLSv1.1 TLSv1.2"}, {"version": TLS11}),
    "TLS 1.1 if named, at level 0": (ADMITTED, {"protocols": "TLSv1.1", "ciphers": LAX}, {"version": TLS11}),
    "TLS 1.2 where only 1.3 is named": (REFUSED, {"protocols": "TLSv1.3"}, {"version": TLS12}),
    "TLS 1.3 where only 1.2 is named": (REFUSED, {"protocols": "tlsv1.2"}, {"version": TLS13}),
    "an unknown version": (NO_START, {"protocols": "SSLv3"}, {}),
    "an unknown cipher": (NO_START, {"ciphers": "NONESUCH"}, {}),
    "an unknown suite": (NO_START, {"ciphersuites": "NONESUCH"}, {}),
    "no cipher in common": (REFUSED, {"ciphers": "AESGCM"}, {"version": TLS12, "ciphers": "CHACHA20"}),
    "a CBC cipher": (ADMITTED, {"ciphers": "HIGH:!aNULL"}, {"version": TLS12, "ciphers": "ECDHE+AES+SHA256:!AESGCM"}),
    "RSA key exchange": (ADMITTED, identity("rsa-2048"), {"version": TLS12, "ciphers": "kRSA"}),
    "parameters that are too small": (NO_START, {"dh_params_file": "small-dh.pem"}, {}),
    "parameters that are none": (NO_START, {"dh_params_file": "root.crt"}, {}),
}


class Client:
    """It is lax itself, so that a refusal for weakness is the server's."""

    def __init__(self, folder, shown=("client",), trusted="root", version=None, ciphers="ALL", server_name=None):
        self.server_name = server_name
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.context.check_hostname = False
        try:
            self.context.set_ciphers(f"{ciphers}:@SECLEVEL=0")
        except ssl.SSLError:
            pytest.skip(f"this machine's OpenSSL offers no {ciphers} cipher")
        self.context.load_verify_locations(folder / f"{trusted}.crt")
        if version:
            self.context.minimum_version = self.context.maximum_version = version
        if shown:
            self.context.load_cert_chain(*(certificates.path(folder, name) for name in identity(*shown).values()))

    @contextmanager
    def connected(self, port, session=None):
        with (
            socket.create_connection((HOST, port), DEADLINE_SECONDS) as plain,
            self.context.wrap_socket(plain, server_hostname=self.server_name, session=session) as secure,
        ):
            yield secure


def ask(secure, line):
    """The reply to an inline command, if it is short."""
    secure.sendall(f"{line}\r\n".encode())
    return secure.recv(4096).decode()


@contextmanager
def serving(name, folder, settings, *more):
    """Gives the plain port and the TLS port."""
    port = servers.free_port()
    flags = certificates.flags(folder, "tls", ORDINARY | settings)
    with servers.running(name, "--tls-port", str(port), *flags, *more) as server:
        yield server.port, port


def both(question):
    """The answer that Redis gives, once aecast has given the same."""
    answer = question("redis")
    assert question(SERVER) == answer
    return answer


def verdict_on(client, folder, settings):
    def verdict(name):
        try:
            with serving(name, folder, settings) as (_, port), client.connected(port) as secure:
                return ADMITTED if ask(secure, "PING") == "+PONG\r\n" else REFUSED
        except servers.ServerError:
            return NO_START
        except (ssl.SSLError, ConnectionError):
            return REFUSED

    return both(verdict)


@pytest.mark.parametrize("set_up", SET_UPS)
def test_who_is_admitted(certificate_folder, set_up):
    expected, settings, options = SET_UPS[set_up]
    assert verdict_on(Client(certificate_folder, **options), certificate_folder, settings) == expected


@pytest.mark.parametrize("dh_params_file", [None, "dh.pem"])
def test_dhe_is_served_where_openssl_has_it(certificate_folder, dh_params_file):
    """Some machines take DHE out of the library itself. The same settings must then serve the other ciphers."""
    # The two servers may read different files as openssl.cnf, and one may leave DHE out of its default list.
    settings = identity("rsa-2048") | {"ciphers": "DEFAULT", "dh_params_file": dh_params_file}
    client = Client(certificate_folder, version=TLS12)
    if any(cipher["kea"] == "kx-dhe" for cipher in client.context.get_ciphers()):
        client = Client(certificate_folder, version=TLS12, ciphers="kDHE")
    else:
        warnings.warn("this machine's OpenSSL has no DHE, so no DHE handshake was tried", stacklevel=1)
    assert verdict_on(client, certificate_folder, settings) == ADMITTED


@pytest.mark.parametrize("prefer_server", ["no", "yes"])
@pytest.mark.parametrize("version", [TLS12, TLS13], ids=lambda version: version.name)
def test_which_cipher_is_chosen(certificate_folder, version, prefer_server):
    settings = {
        "ciphers": "ECDHE+AES128+AESGCM:ECDHE+AES256+AESGCM",
        "ciphersuites": "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384",
        "prefer_server_ciphers": prefer_server,
    }
    client = Client(certificate_folder, version=version)

    def key_bits(name):
        with serving(name, certificate_folder, settings) as (_, port), client.connected(port) as secure:
            return secure.cipher()[2]

    assert both(key_bits) == (128 if prefer_server == "yes" else 256)


def key_exchange(name, folder, options, shown="client", **settings):
    """The group that `openssl s_client` ends up with, or None if it is not served."""
    files = ["-cert", folder / f"{shown}.crt", "-key", folder / f"{shown}.key"]
    with serving(name, folder, settings) as (_, port):
        command = ["openssl", "s_client", "-brief", "-ign_eof", "-connect", f"{HOST}:{port}", *files, *options]
        done = subprocess.run(
            command, input="QUIT\r\n", capture_output=True, text=True, timeout=DEADLINE_SECONDS, check=False
        )
    if "+OK" not in done.stdout:
        return None
    return re.search(r"Temp Key: (?:ECDH, )?([\w-]+)", done.stderr)[1]


@pytest.mark.parametrize(
    ("offered", "options", "settings", "chosen"),
    [
        ("P-384:P-521:P-256:X25519", [], {}, {"X25519", "prime256v1"}),
        ("P-521:P-256", [], {}, {"prime256v1"}),
        ("P-256:X25519", [], {}, {"prime256v1"}),
        ("P-384:P-521", [], {}, {"secp384r1"}),
        ("P-384:P-256", ["-tls1_2"], {"shown": "p-384"}, {"secp384r1"}),
        ("P-384:P-256", [], {"shown": "p-384", "protocols": "TLSv1.2"}, {"secp384r1"}),
        ("P-384:P-256", [], {"shown": "p-384"}, {"prime256v1"}),
    ],
)
def test_which_key_exchange_is_chosen(certificate_folder, monkeypatch, offered, options, settings, chosen):
    monkeypatch.setenv("OPENSSL_CONF", os.devnull)
    for name in ("redis", SERVER):
        assert key_exchange(name, certificate_folder, ["-groups", offered, *options], **settings) in chosen, name


@pytest.fixture
def set_policy(monkeypatch, tmp_path):
    """Gives the programs that start afterwards an openssl.cnf with one rule."""

    def set_policy(rule):
        policy = tmp_path / "openssl.cnf"
        policy.write_text(f"openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n[c]\n{rule}\n")
        monkeypatch.setenv("OPENSSL_CONF", str(policy))

    return set_policy


@pytest.mark.skipif(SERVER != "aecast", reason="only aecast has a fast path")
def test_who_makes_the_records(certificate_folder, set_policy):
    """Only OpenSSL pads them, so their length tells."""
    set_policy("RecordPadding = 1024")

    def is_padded(port):
        with Client(certificate_folder, version=TLS13).connected(port) as secure:
            assert ask(secure, "PING") == "+PONG\r\n"
            secure.sendall(b"PING\r\n")
            return len(socket.socket.recv(secure, 4096)) > 1024

    with serving(SERVER, certificate_folder, {}) as (plain_port, port), connect(plain_port) as admin:
        assert not is_padded(port)
        admin.config_set("tls-fast-records", "no")
        assert is_padded(port)


def test_a_machine_may_forbid_the_cheap_key_exchanges(certificate_folder, set_policy):
    set_policy("Groups = P-384")
    assert both(lambda name: key_exchange(name, certificate_folder, ["-groups", "P-384:X25519"])) == "secp384r1"


def resumes(client, port, pause=0):
    with client.connected(port) as secure:
        assert ask(secure, "PING") == "+PONG\r\n"
        session = secure.session
        ask(secure, "QUIT")
        assert not secure.recv(1)
    time.sleep(pause)
    with client.connected(port, session) as secure:
        assert ask(secure, "PING") == "+PONG\r\n"
        return secure.session_reused


@pytest.mark.parametrize("caching", ["yes", "no"])
@pytest.mark.parametrize("auth_clients", ["yes", "no"])
@pytest.mark.parametrize("way", ["TLS 1.3", "TLS 1.2", "TLS 1.2 without tickets"])
def test_which_sessions_are_resumed(certificate_folder, way, auth_clients, caching):
    client = Client(certificate_folder, version=TLS13 if way == "TLS 1.3" else TLS12)
    if way.endswith("without tickets"):
        client.context.options |= ssl.OP_NO_TICKET

    def is_resumed(name):
        with serving(name, certificate_folder, {"session_caching": caching, "auth_clients": auth_clients}) as (_, port):
            return resumes(client, port)

    if caching == "yes" or way.endswith("without tickets"):
        assert both(is_resumed) == (caching == "yes")
    elif auth_clients == "no":
        assert both(is_resumed), "a ticket needs no cache"
    else:
        # Redis hands out a ticket here, and then fails the handshake of the client that uses it.
        assert not is_resumed(SERVER)


def test_a_session_expires(certificate_folder):
    client = Client(certificate_folder, version=TLS12)
    with serving(SERVER, certificate_folder, {"session_cache_timeout": "1"}) as (_, port):
        assert not resumes(client, port, pause=2.1)


@pytest.mark.parametrize(
    ("shown", "settings", "user"),
    [
        ("alice", {}, "alice"),
        ("alice", {"auth_clients": "optional"}, "alice"),
        ("two-names", {}, "alice"),
        ("alice", {"auth_clients_user": "off"}, None),
        ("false-alice", {"auth_clients": "no"}, None),
        ("Alice", {}, None),
        ("client", {}, None),
        ("nameless", {}, None),
    ],
)
def test_who_is_logged_in(certificate_folder, shown, settings, user):
    client = Client(certificate_folder, shown=[shown])
    users = ("--requirepass", "secret", "--user", "alice", "on", ">hers", "+@all", "--user", "client", "off", "+@all")

    def outcome(name):
        with serving(name, certificate_folder, {"auth_clients_user": "CN"} | settings, *users) as (plain_port, port):
            with client.connected(port) as secure:
                replies = [ask(secure, line) for line in ("ACL WHOAMI", "RESET", "ACL WHOAMI")]
            with connect(plain_port, password="secret") as admin:
                log = [[entry[key] for key in ("reason", "context", "object", "username")] for entry in admin.acl_log()]
                return replies, log, admin.info("stats")["acl_access_denied_tls_cert"]

    replies, _, _ = both(outcome)
    assert (user or "NOAUTH") in replies[0]
