//! Every size setting at its smallest and its largest, on every kind of connection.

use std::io::{ErrorKind, Read, Write};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::common::extremes::{End, Extreme, Suite, each_extreme};
use crate::common::tls::Identity;
use crate::common::{Connection, Server, eventually, message, request};

/// One within a TLS record, and one over several reads.
const PAYLOAD_BYTES: [usize; 2] = [10, 300_000];

/// How many channels have been used.
static CHANNELS: AtomicU32 = AtomicU32::new(0);

/// Whether `expected` comes. An error reply or a closed connection is a no, and silence a fault.
fn receives<S: Read + Write>(client: &mut Connection<S>, expected: &[u8]) -> bool {
    let mut received = vec![0; expected.len()];
    let stream = client.stream();
    let outcome = stream.read_exact(&mut received[..1]);
    if outcome.is_ok() && received[0] == b'-' && expected[0] != b'-' {
        return false;
    }
    match outcome.and_then(|()| stream.read_exact(&mut received[1..])) {
        Ok(()) => assert!(
            received == expected,
            "{:.200}",
            received.escape_ascii().to_string()
        ),
        Err(error) => {
            assert_ne!(error.kind(), ErrorKind::WouldBlock, "no answer came");
            return false;
        }
    }
    true
}

fn answers<S: Read + Write>(client: &mut Connection<S>, request: &[u8], reply: &[u8]) -> bool {
    client.stream().write_all(request).is_ok() && receives(client, reply)
}

/// Whether every kind of request is served. It stops at the first that is refused.
fn is_served<S: Read + Write>(connect: impl Fn() -> Connection<S>, payload: &[u8]) -> bool {
    let (mut subscriber, mut client) = (connect(), connect());
    // A channel of its own, as earlier subscribers may not have been seen to leave.
    let channel = format!("c{:06}", CHANNELS.fetch_add(1, Ordering::Relaxed));
    let subscribed = format!("*3\r\n$9\r\nsubscribe\r\n$7\r\n{channel}\r\n:1\r\n");
    let publish = request(&[b"PUBLISH", channel.as_bytes(), payload]);
    let delivered = message(&channel, payload);
    let echoed = &request(&[payload])[b"*1\r\n".len()..];

    // A relay passes GET on, and so it is the upstream that does not know it.
    answers(&mut connect(), b"GET a\r\n", b"-ERR unknown command")
        & answers(&mut connect(), &request(&[b"ECHO", payload]), echoed)
        && answers(
            &mut subscriber,
            &request(&["SUBSCRIBE", &channel]),
            subscribed.as_bytes(),
        )
        && answers(&mut client, &publish, b":1\r\n")
        && receives(&mut subscriber, &delivered)
        && answers(&mut client, b"MULTI\r\n", b"+OK\r\n")
        && answers(&mut client, &publish, b"+QUEUED\r\n")
        && answers(&mut client, b"EXEC\r\n", b"*1\r\n:1\r\n")
        && receives(&mut subscriber, &delivered)
}

fn survives<S: Read + Write>(extreme: &Extreme, connect: impl Fn() -> Connection<S>) {
    for length in PAYLOAD_BYTES {
        let is_served = is_served(&connect, &vec![b'x'; length]);
        assert!(is_served || extreme.end == End::Smallest, "{length} bytes");
    }
    eventually("it answers", || {
        answers(&mut connect(), b"PING\r\n", b"+PONG\r\n")
    });
}

/// Calls `check` with a TLS server for each extreme, which also has `flags`.
fn at_each_extreme(identity: &Identity, flags: &[&str], check: impl Fn(&Extreme, &Server)) {
    for extreme in each_extreme() {
        println!("{}", extreme.title());
        let own = Vec::from_iter(extreme.flags.iter().map(String::as_str));
        let server = identity.serve(&[flags, &own].concat());
        check(&extreme, &server);
    }
}

#[test]
fn a_server_works_at_the_ends_of_every_size_setting() {
    let identity = Identity::generate();
    at_each_extreme(&identity, &["--history", "* 10 60"], |extreme, server| {
        survives(extreme, || identity.client(server.connect()));
        survives(extreme, || server.connect_unix("socket"));
    });
}

#[test]
fn a_relay_with_a_tls_upstream_works_at_the_ends_of_every_size_setting() {
    let identity = Identity::generate();
    let upstream = identity.serve(&["--tls-auth-clients", "no"]);
    let flags = format!(
        "--upstream rediss://localhost:{} --upstream-passthrough yes --upstream-timeout 60 \
         --upstream-tls-ca-cert-file ca",
        upstream.port
    );
    let flags = Vec::from_iter(flags.split(' '));
    at_each_extreme(&identity, &flags, |extreme, relay| {
        relay.await_log("Linked");
        survives(extreme, || identity.client(relay.connect()));
    });
}

const SUITE: Suite = Suite {
    need_the_defaults: &["memory::"],
    may_wait: &["history::"],
    sample: &["ordering::a_pipeline", "passthrough::no"],
};

#[test]
fn a_sample_of_the_tests_survives_all_sizes_at_their_ends() {
    SUITE.run_sample();
}

#[test]
#[ignore = "it takes minutes: make extremes"]
fn every_test_survives_every_extreme() {
    SUITE.run_all();
}
