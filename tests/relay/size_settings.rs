//! Every size setting at its smallest and its largest, on every kind of connection.
//!
//! The settings are found by asking the server, so a new one is covered without a change here.

use std::io::{ErrorKind, Read, Write};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::common::tls::Identity;
use crate::common::{Connection, PROGRAM, Server, eventually, message, request};

const LARGEST: [&str; 2] = ["18446744073709551615", "9223372036854775807"];
/// One within a TLS record, and one over several reads.
const PAYLOAD_BYTES: [usize; 2] = [10, 300_000];

/// How many channels have been used.
static CHANNELS: AtomicU32 = AtomicU32::new(0);

struct Extreme {
    setting: String,
    value: String,
    /// A small limit may refuse a request or close a client. A large one has no reason to.
    may_refuse: bool,
}

fn extremes() -> Vec<Extreme> {
    let help = Command::new(PROGRAM).arg("--help").output().unwrap().stdout;
    let help = String::from_utf8(help).unwrap();
    let server = Server::start(&[]);
    let mut admin = server.connect();
    let settings = admin.call("CONFIG GET *");
    let mut extremes = Vec::new();
    let mut add = |setting: &str, value: &str, may_refuse| {
        extremes.push(Extreme {
            setting: setting.into(),
            value: value.into(),
            may_refuse,
        });
    };
    for &name in settings.texts().iter().step_by(2) {
        // Settings without an effect are not in the help. A size is a value that takes a unit.
        let is_size = help.contains(&format!("--{name} ")) && {
            admin.call(&format!("CONFIG SET {name} 1gb"));
            admin.call(&format!("CONFIG GET {name}")).texts()[1] == "1073741824"
        };
        if !is_size {
            continue;
        }
        let takes = |value: &str| {
            let mut check = Command::new(PROGRAM);
            check.args(["--check-config", &format!("--{name}"), value]);
            check.output().unwrap().status.success()
        };
        let mut powers = (0..30).map(|exponent| (1 << exponent).to_string());
        let smallest = powers.find(|value| takes(value)).unwrap();
        let largest = LARGEST.into_iter().find(|value| takes(value)).unwrap();
        add(name, &smallest, true);
        add(name, largest, false);
        if takes("0") {
            add(name, "0", false);
        }
    }
    // This one holds several sizes. The middle value is just short of a whole read.
    for (size, may_refuse) in [("1", true), ("127kb", true), (LARGEST[1], false)] {
        for class in ["normal", "pubsub"] {
            let limit = format!("{class} {size} {size} 1");
            add("client-output-buffer-limit", &limit, may_refuse);
        }
    }
    assert!(extremes.len() > 25);
    extremes
}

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
        assert!(is_served || extreme.may_refuse, "{length} bytes");
    }
    eventually("it answers", || {
        answers(&mut connect(), b"PING\r\n", b"+PONG\r\n")
    });
}

/// Calls `check` with a TLS server for each extreme, which also has `flags`.
fn at_each_extreme(identity: &Identity, flags: &[&str], check: impl Fn(&Extreme, &Server)) {
    for extreme in extremes() {
        println!("{} {}", extreme.setting, extreme.value);
        let own = [&format!("--{}", extreme.setting), extreme.value.as_str()];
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
