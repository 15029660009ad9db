//! Nothing that one client sends may cost the link.

use crate::common::{Connection, Server, eventually, request};
use crate::{Script, relay_to, words};

const MIB: usize = 1 << 20;

fn publish(client: &mut Connection, channel: &str, bytes: usize) -> String {
    client.send(request(&["PUBLISH", channel, &"x".repeat(bytes)]));
    words(&client.read())
}

#[test]
fn a_request_past_a_limit_of_the_upstream_is_refused_by_its_name() {
    let cases = [
        ("proto-max-bulk-len", "1mb"),
        ("client-query-buffer-limit", "1mb"),
        ("client-output-buffer-limit", "pubsub 2mb 0 0"),
    ];
    for (limit, value) in cases {
        let upstream = Server::start(&[&format!("--{limit}"), value]);
        let relay = relay_to(upstream.port, &[]);
        let mut bystander = relay.subscriber("SUBSCRIBE a");
        let (mut client, long) = (relay.connect(), "x".repeat(3 * MIB));
        for channel in ["a", "unheard"] {
            assert!(publish(&mut client, channel, 3 * MIB).contains(limit));
        }
        client.send(request(&["SUBSCRIBE", &long]));
        assert!(words(&client.read()).contains(limit));
        client
            .say("MULTI; PUBLISH a first")
            .send(request(&["PUBLISH", "a", &long]))
            .say("EXEC")
            .hear("OK; QUEUED; QUEUED");
        assert!(words(&client.read()).contains(limit));

        // Each of these fits, though no three together do.
        client.send(request(&["PUBLISH", "a", &long[..1_000_000]]).repeat(5));
        for _ in 0..5 {
            client.hear("1");
            bystander.hear("message a xxx...");
        }
        assert_eq!(client.info("upstream_losses"), "0", "{limit}");
    }
}

#[test]
fn a_transaction_counts_as_a_whole() {
    let upstream = Server::start(&["--client-output-buffer-limit", "pubsub 256kb 0 0"]);
    let relay = relay_to(upstream.port, &[]);
    let mut bystander = relay.subscriber("SUBSCRIBE a");
    for (channel, outcome) in [("a", "-EXECABORT..."), ("unheard", "0 0...")] {
        let mut client = relay.connect();
        let publishes = request(&["PUBLISH", channel, &"x".repeat(10_000)]).repeat(30);
        client.say("MULTI").send(publishes).say("EXEC");
        client.hear("OK").expect("+QUEUED\r\n".repeat(30));
        client.hear(outcome);
    }
    bystander.expect_quiet();
}

#[test]
fn a_limit_that_changes_is_learnt() {
    let upstream = Server::start(&["--client-query-buffer-limit", "1mb"]);
    let relay = relay_to(upstream.port, &[]);
    let mut client = relay.connect();
    assert!(publish(&mut client, "a", 2 * MIB).starts_with("-ERR"));
    upstream
        .connect()
        .ok("CONFIG SET client-query-buffer-limit 4mb");
    eventually("it fits", || publish(&mut client, "a", 2 * MIB) == "0");
}
