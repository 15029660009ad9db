//! The ways to reach a server, and what the report says of it.

use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::x509::{X509, X509Name};

use crate::common::{Server, Value, eventually};
use crate::{assert_refused, report, report_of};

/// One that signs itself, and its key, as PEM.
fn certificate_and_key(name: &str) -> Vec<u8> {
    let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
    let key = PKey::from_ec_key(EcKey::generate(&curve).unwrap()).unwrap();
    let mut subject = X509Name::builder().unwrap();
    subject.append_entry_by_text("CN", name).unwrap();
    let subject = subject.build();
    let mut certificate = X509::builder().unwrap();
    certificate.set_subject_name(&subject).unwrap();
    certificate.set_issuer_name(&subject).unwrap();
    certificate.set_pubkey(&key).unwrap();
    certificate
        .set_not_before(&Asn1Time::from_unix(0).unwrap())
        .unwrap();
    certificate
        .set_not_after(&Asn1Time::days_from_now(1).unwrap())
        .unwrap();
    certificate.sign(&key, MessageDigest::sha256()).unwrap();
    let certificate = certificate.build().to_pem().unwrap();
    [certificate, key.private_key_to_pem_pkcs8().unwrap()].concat()
}

/// Its `port` is for TLS and wants a client's certificate. The Unix socket `socket` is plain.
fn tls_server() -> Server {
    let own = certificate_and_key("broker.test");
    let other = certificate_and_key("other.test");
    Server::start_by(|port| {
        let flags = format!(
            "--port 0 --tls-port {port} --unixsocket socket \
             --tls-cert-file own --tls-key-file own --tls-ca-cert-file own"
        );
        let files = [("own", &own[..]), ("other", &other[..])];
        Server::spawn(&files, &Vec::from_iter(flags.split(' ')), port)
    })
}

#[test]
fn tls_carries_every_size_of_message() {
    let server = tls_server();
    let own = server.path("own").display().to_string();
    let tls = format!("--tls --cacert {own} --cert {own} --key {own}");
    for (load, deliveries) in [
        ("-c 4 -P 128 -s 3 -n 5000", 15_000),
        ("-c 2 -P 4 -s 2 -n 16 -d 1000000", 32),
        ("-c 1 -P 4 -s 50 -n 200 -d 65536", 10_000),
    ] {
        let report = report(server.port, &format!("{tls} {load}"), 0);
        assert_eq!(report["deliveries"], deliveries, "{load}");
        assert_eq!(report["tls"], true);
    }
}

#[test]
fn a_certificate_is_checked_unless_the_flags_say_not_to() {
    let server = tls_server();
    let own = server.path("own").display().to_string();
    let other = server.path("other").display().to_string();
    let url = format!("-u rediss://127.0.0.1:{} -c 1 -n 5", server.port);
    let client = format!("{url} --cert {own} --key {own}");
    for flags in [
        format!("--cacert {own} --sni broker.test"),
        "--insecure --tls-groups X25519".into(),
    ] {
        assert_eq!(report_of(&format!("{client} {flags}"), 0)["deliveries"], 5);
    }
    let refusals = [
        (
            format!("{client} --insecure --tls-groups none"),
            "--tls-groups: ",
        ),
        (client.clone(), "certificate verify failed"),
        (
            format!("{client} --cacert {other}"),
            "certificate verify failed",
        ),
        (
            format!("{client} --cacert {own} --sni other.test"),
            "hostname mismatch",
        ),
        (
            format!("{client} --cacert {own}.missing"),
            "own.missing: No such file",
        ),
        (
            format!("{url} --cacert {own}"),
            "the server closed the connection",
        ),
        (
            format!("{url} --insecure --cert {own} --key {other}"),
            "cannot load",
        ),
    ];
    for (flags, reason) in refusals {
        assert_refused(&flags, reason);
    }
}

#[test]
fn publishers_and_subscribers_each_have_their_own_transport() {
    let server = tls_server();
    let own = server.path("own").display().to_string();
    let socket = server.path("socket").display().to_string();
    assert_eq!(
        report_of(&format!("--socket {socket} -n 5"), 0)["address"],
        socket
    );

    let address = format!("127.0.0.1:{}", server.port);
    let flags = format!(
        "-u unix://{socket} --subscriber-url rediss://{address}?protocol=3 \
         --cacert {own} --cert {own} --key {own} -n 5"
    );
    let report = report_of(&flags, 0);
    let fields = [
        "address",
        "protocol",
        "subscriber_address",
        "subscriber_protocol",
    ];
    assert_eq!(
        fields.map(|name| &report[name]),
        [&socket, "resp2", &address, "resp3"]
    );
    assert_eq!([&report["tls"], &report["subscriber_tls"]], [false, true]);
}

#[test]
fn a_relay_is_measured_from_its_upstream() {
    let upstream = Server::start(&[]);
    let url = format!("redis://127.0.0.1:{}", upstream.port);
    let relay = Server::start(&["--upstream", &url, "--unixsocket", "socket"]);
    eventually("the relay is linked", || {
        matches!(relay.connect().call("PUBLISH probe x"), Value::Integer(_))
    });
    let socket = relay.path("socket").display().to_string();
    let report = report_of(
        &format!("-u {url} --subscriber-socket {socket} -s 3 -n 100"),
        0,
    );
    assert_eq!(report["deliveries"], 300);
    assert_eq!(relay.connect().count("pubsub_messages_delivered"), 300);
}

#[test]
fn the_report_names_the_server_and_never_the_password() {
    let users = "--user ann on >p@ss +@all &* --user bob on >p@ss +@pubsub +ping &*";
    let server = Server::start(&Vec::from_iter(users.split(' ')));
    let address = format!("127.0.0.1:{}", server.port);
    let as_user = |user| report_of(&format!("-u redis://{user}:p%40ss@{address}/0 -n 5"), 0);

    let report = as_user("ann");
    let fields = ["address", "server", "server_version"].map(|name| &report[name]);
    assert_eq!(fields, [&address, "aecast", env!("CARGO_PKG_VERSION")]);
    assert!(!report.to_string().contains("p@ss"), "{report}");
    assert_eq!(
        as_user("bob")["server"],
        "Redis-compatible",
        "INFO is forbidden"
    );
    assert_refused(&format!("-u redis://ann:wrong@{address}"), "WRONGPASS");
}
