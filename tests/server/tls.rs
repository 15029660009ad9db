//! TLS, with certificates that each test makes for itself.

mod secrets;

use std::io::{Read, Write};
use std::net::Shutdown;

use foreign_types::ForeignTypeRef;
use openssl::ssl::SslVersion;

use crate::common::tls::{Identity, TlsClient};
use crate::common::{Connection, Server, eventually, free_port, message, request};
use crate::{expect_numbered, publish_numbered};

const TLS12: SslVersion = SslVersion::TLS1_2;
const TLS13: SslVersion = SslVersion::TLS1_3;

/// A server whose TLS 1.3 takes the fast path, and then one that leaves it to OpenSSL.
fn on_both_paths(identity: &Identity) -> impl Iterator<Item = Server> {
    let serve = |fast| identity.serve(&["--tls-fast-records", fast]);
    ["yes", "no"].into_iter().map(serve)
}

fn is_served(mut client: Connection<TlsClient>) -> bool {
    let (stream, mut reply) = (client.stream(), [0; 7]);
    let result = stream
        .write_all(b"PING\r\n")
        .and_then(|()| stream.read_exact(&mut reply));
    result.is_ok() && &reply == b"+PONG\r\n"
}

#[test]
fn large_messages_and_pipelines_pass_both_ways_in_either_version() {
    let identity = Identity::generate();
    for server in on_both_paths(&identity) {
        let [mut subscriber, mut publisher] = [TLS12, TLS13]
            .map(|only| identity.client_as(Some(&identity.holder), only, server.connect()));
        subscriber.join("SUBSCRIBE c");
        let large = Vec::from_iter((0..3_000_000_u32).map(|number| (number % 251) as u8));
        publisher
            .send(request(&[&b"PUBLISH"[..], b"c", &large]))
            .expect(":1\r\n");
        publisher
            .send("PUBLISH c m\r\n".repeat(10_000))
            .expect(":1\r\n".repeat(10_000));
        subscriber
            .expect(message("c", large))
            .expect(message("c", "m").repeat(10_000));
        assert_eq!(subscriber.ok("QUIT").read_to_end(), (Vec::new(), true));
    }
}

#[test]
fn tls_auth_clients_decides_who_needs_a_certificate() {
    let (ours, foreign) = (Identity::generate(), Identity::generate());
    for (setting, expected) in [
        ("yes", [true, false, false]),
        ("optional", [true, true, false]),
        ("no", [true; 3]),
    ] {
        let server = ours.serve(&["--tls-auth-clients", setting]);
        let served = [Some(&ours.holder), None, Some(&foreign.holder)]
            .map(|shown| is_served(ours.client_as(shown, TLS13, server.connect())));
        assert_eq!(served, expected, "{setting}");
    }
}

#[test]
fn tls_protocols_rules_a_version_out() {
    let identity = Identity::generate();
    let server = identity.serve(&["--tls-protocols", "TLSv1.3"]);
    let served = [TLS12, TLS13]
        .map(|only| is_served(identity.client_as(Some(&identity.holder), only, server.connect())));
    assert_eq!(served, [false, true]);
}

#[test]
fn config_set_reloads_certificates_and_drops_nobody() {
    let (old, new) = (Identity::generate(), Identity::generate());
    let server = old.serve(&[]);
    let (mut subscriber, mut admin) = (old.client(server.connect()), server.connect_unix("socket"));
    subscriber.join("SUBSCRIBE c");
    let [_, (name, certificate), _] = new.files();
    std::fs::write(server.path(name), certificate).unwrap();
    admin.refused("CONFIG SET tls-cert-file cert", "its key");
    assert!(is_served(old.client(server.connect())));

    new.files()
        .iter()
        .for_each(|(name, text)| std::fs::write(server.path(name), text).unwrap());
    admin.ok("CONFIG SET tls-cert-file cert");
    assert!(!is_served(old.client(server.connect())));
    new.client(server.connect()).check("PUBLISH c m", ":1\r\n");
    subscriber.expect(message("c", "m"));
}

#[test]
fn a_file_that_will_not_do_stops_the_start_and_is_named() {
    let identity = Identity::generate();
    for (setting, file) in [
        ("tls-cert-file", "key"),
        ("tls-key-file", "cert"),
        ("tls-ca-cert-file", "absent"),
    ] {
        let mut server = identity.spawn(free_port(), &[&format!("--{setting}"), file]);
        assert_eq!(server.exit_status().code(), Some(1));
        server.await_log(&format!("Can't use {setting} \"{file}\""));
    }
}

#[test]
fn bytes_inside_tls_count_towards_the_output_limit() {
    let identity = Identity::generate();
    let server = identity.serve(&["--client-output-buffer-limit", "pubsub 48kb 0 0"]);
    let (mut stalled, mut admin) = (
        identity.client(server.connect_narrow()),
        server.connect_unix("socket"),
    );
    stalled.join("SUBSCRIBE c");
    let accepted = publish_numbered(&mut admin, "c", 0..100) as usize * crate::PAYLOAD_BYTES;
    assert_eq!(admin.count("client_output_buffer_limit_disconnections"), 1);
    // What the kernel had taken still arrives. The rest was held in the server.
    let held = accepted - stalled.read_to_end().0.len();
    assert!(held <= 64 * 1024, "{held}");
}

#[test]
fn a_shutdown_delivers_a_backlog_and_says_goodbye() {
    let identity = Identity::generate();
    for server in on_both_paths(&identity) {
        let mut reader = identity.client(server.connect_narrow());
        reader.join("SUBSCRIBE c");
        publish_numbered(&mut server.connect_unix("socket"), "c", 0..100);
        server.signal("TERM");
        server.await_log("shutting down");
        expect_numbered(&mut reader, "c", 0..100);
        assert_eq!(reader.read_to_end(), (Vec::new(), true));
    }
}

#[test]
fn a_handshake_that_fails_or_never_ends_is_closed() {
    let identity = Identity::generate();
    let server = identity.serve(&[]);
    let mut bystander = identity.client(server.connect());
    bystander.ok("CONFIG SET tls-handshake-timeout 1");
    let mut strangers = [&b""[..], b"\x16\x03\x01\x02\x00\x01", b"PING\r\n"].map(|start| {
        let mut stranger = server.connect();
        stranger.send(start);
        stranger
    });
    for stranger in &mut strangers {
        assert!(!stranger.read_to_end().0.starts_with(b"+PONG"));
    }
    bystander.await_info("connected_clients", 1);
}

#[test]
fn a_killed_client_is_told_so() {
    let identity = Identity::generate();
    for server in on_both_paths(&identity) {
        for version in [TLS12, TLS13] {
            let mut victim = identity.client_as(Some(&identity.holder), version, server.connect());
            let kill = format!("CLIENT KILL ID {}", victim.id());
            server.connect_unix("socket").check(&kill, ":1\r\n");
            assert_eq!(victim.read_to_end(), (Vec::new(), true), "{version:?}");
        }
    }
}

/// Changes the client's keys, and perhaps asks the server to change its own.
#[allow(unsafe_code, reason = "the crate has no wrapper for this")]
fn update_keys(client: &mut TlsClient, asks_the_server: bool) {
    unsafe extern "C" {
        fn SSL_key_update(ssl: *mut openssl_sys::SSL, kind: i32) -> i32;
    }
    // SAFETY: the session is alive and not shared while it is borrowed.
    let outcome = unsafe { SSL_key_update(client.0.ssl().as_ptr(), asks_the_server.into()) };
    assert_eq!(outcome, 1);
    client.0.do_handshake().unwrap();
}

#[test]
fn a_subscriber_that_only_listens_may_update_its_keys_without_end() {
    let identity = Identity::generate();
    for server in on_both_paths(&identity) {
        let mut subscriber = identity.client(server.connect());
        let mut publisher = server.connect_unix("socket");
        subscriber.join("SUBSCRIBE c");
        for asks_the_server in [false, true] {
            // Together these are more than the server reads in one step.
            server.signal("STOP");
            for _ in 0..3000 {
                update_keys(subscriber.stream(), asks_the_server);
            }
            subscriber.send("PING\r\n");
            server.signal("CONT");
            assert_eq!(subscriber.read().to_string(), "[pong ]");
            publisher.check("PUBLISH c m", ":1\r\n");
            subscriber.expect(message("c", "m"));
        }
    }
}

#[test]
fn a_client_that_stops_sending_still_gets_its_replies() {
    let identity = Identity::generate();
    for server in on_both_paths(&identity) {
        for says_goodbye in [true, false] {
            let mut client = identity.client(server.connect());
            client.send("PING\r\n".repeat(1000));
            let session = &mut client.stream().0;
            if says_goodbye {
                session.shutdown().unwrap();
            } else {
                session.get_ref().shutdown(Shutdown::Write).unwrap();
            }
            client.expect("+PONG\r\n".repeat(1000));
            assert_eq!(client.read_to_end(), (Vec::new(), true));
        }
    }
}

#[test]
fn text_that_openssl_cannot_take_is_refused() {
    let identity = Identity::generate();
    let server = identity.serve(&[]);
    let mut admin = server.connect_unix("socket");
    let files = [
        "cert-file",
        "key-file",
        "ca-cert-file",
        "ca-cert-dir",
        "dh-params-file",
    ];
    for setting in files.iter().chain(&["ciphers", "ciphersuites"]) {
        for text in [r#""a\x00b""#, r#""\xff""#] {
            admin.refused(
                &format!("CONFIG SET tls-{setting} {text}"),
                "CONFIG SET failed",
            );
        }
    }
    assert!(is_served(identity.client(server.connect())));
}

#[test]
fn a_certificate_logs_its_holder_in() {
    let identity = Identity::generate();
    let server = identity.serve(&["--tls-auth-clients-user", "CN", "--requirepass", "pw"]);
    let mut admin = server.connect_unix("socket");
    admin.ok("AUTH pw").ok("ACL SETUSER alice on +@all &hers");
    admin.ok("ACL SETUSER bob off +@all");
    let holder_of = |name| identity.client_as(Some(&identity.issue(name)), TLS13, server.connect());

    let mut alice = holder_of("alice");
    assert_eq!(alice.call("ACL WHOAMI").text(), "alice");
    alice.refused("SUBSCRIBE his", "NOPERM");
    for name in ["bob", "Alice", "alice\0.example.com"] {
        holder_of(name).refused("ACL WHOAMI", "NOAUTH");
    }
    assert_eq!(admin.count("acl_access_denied_tls_cert"), 3);
    admin.check("ACL DELUSER alice", ":1\r\n");
    assert_eq!(alice.read_to_end(), (Vec::new(), true));
}

#[test]
fn failed_handshakes_are_all_counted_and_a_few_are_logged() {
    let (ours, foreign) = (Identity::generate(), Identity::generate());
    let server = ours.serve(&[]);
    let mut admin = server.connect_unix("socket");
    // A health check is no failure.
    drop(server.connect());
    server.connect().reset();
    let stranger = ours.client_as(Some(&foreign.holder), TLS13, server.connect());
    assert!(!is_served(stranger));
    server.await_log("certificate verify failed");
    server.connect().send("PING\r\n").read_to_end();
    server.await_log("wrong version number");
    server.connect().send(b"\x16\x03\x01\x02\x00\x01");
    server.await_log("the peer closed the connection");

    for _ in 0..97 {
        server.connect().send("PING\r\n").read_to_end();
    }
    admin.await_info("connected_clients", 1);
    assert_eq!(admin.count("tls_handshakes_failed"), 100);
    assert!(server.log().matches("TLS handshake with").count() < 50);
    admin.ok("CONFIG RESETSTAT");
    assert_eq!(admin.count("tls_handshakes_failed"), 0);
}

#[test]
fn every_suite_of_tls_13_carries_messages() {
    let identity = Identity::generate();
    let suites = [
        "AES_128_GCM_SHA256",
        "AES_256_GCM_SHA384",
        "CHACHA20_POLY1305_SHA256",
    ];
    for suite in suites.map(|suite| format!("TLS_{suite}")) {
        let server = identity.serve(&["--tls-ciphersuites", &suite]);
        let mut client = identity.client(server.connect());
        let large = "x".repeat(100_000);
        for _ in 0..2 {
            client.send(request(&["ECHO", &large]));
            assert!(client.read().text() == large, "{suite}");
            update_keys(client.stream(), true);
        }
        let cipher = client.stream().0.ssl().current_cipher().unwrap();
        assert_eq!(cipher.name(), suite);
    }
}

#[test]
fn a_forged_record_closes_its_connection_and_runs_nothing() {
    let identity = Identity::generate();
    for server in on_both_paths(&identity) {
        let mut client = identity.client(server.connect());
        client.expect_quiet();
        let forged = [&b"\x17\x03\x03\x00\x17PING\r\n\x17"[..], &[0; 16]].concat();
        client.stream().0.get_mut().write_all(&forged).unwrap();
        let refusal = client.stream().read(&mut [0; 16]).unwrap_err();
        assert!(refusal.to_string().contains("bad record mac"), "{refusal}");
    }
}

#[test]
fn no_reply_follows_a_fatal_alert() {
    let identity = Identity::generate();
    for server in on_both_paths(&identity) {
        let mut client = identity.client(server.connect());
        client.expect_quiet();
        // The server finds both records in one read.
        server.signal("STOP");
        client.send("PING\r\n");
        let forged = [&b"\x17\x03\x03\x00\x11"[..], &[0; 17]].concat();
        client.stream().0.get_mut().write_all(&forged).unwrap();
        server.signal("CONT");
        let mut records = Vec::new();
        _ = client.stream().0.get_mut().read_to_end(&mut records);
        // One alert: a header, two bytes, their type and a tag.
        assert_eq!(records.len(), 5 + 2 + 1 + 16);
    }
}

#[test]
fn unsent_records_count_towards_the_memory_of_all_clients() {
    let identity = Identity::generate();
    for server in on_both_paths(&identity) {
        let mut admin = server.connect_unix("socket");
        let stalled = Vec::from_iter((0..40).map(|_| {
            let mut subscriber = identity.client(server.connect_narrow());
            subscriber.join("SUBSCRIBE c");
            subscriber
        }));
        // The message is stored once, and fits. Forty encrypted copies of a part of it do not.
        admin.ok("CONFIG SET maxmemory-clients 1mb");
        admin.send(request(&["PUBLISH", "c", &"x".repeat(300_000)]));
        admin.expect(":40\r\n");
        eventually("some are cut", || admin.count("evicted_clients") > 0);
        assert!(admin.count("evicted_clients") < stalled.len());

        drop(stalled);
        admin.await_info("connected_clients", 1);
        assert!(admin.count("mem_clients_normal") < 16 * 1024);
    }
}

#[test]
fn unfinished_records_count_towards_the_memory_of_all_clients() {
    let identity = Identity::generate();
    let server = identity.serve(&["--maxmemory-clients", "128kb"]);
    let _senders = Vec::from_iter((0..20).map(|_| {
        let mut client = identity.client(server.connect());
        client.expect_quiet();
        let unfinished = [&b"\x17\x03\x03\x40\x00"[..], &[0; 16_000]].concat();
        client.stream().0.get_mut().write_all(&unfinished).unwrap();
        client
    }));
    let mut admin = server.connect_unix("socket");
    eventually("only eight are left", || {
        admin.count("evicted_clients") >= 12
    });
}
