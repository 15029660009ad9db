//! Many patterns here, a few at the upstream.

use crate::common::{Connection, Server, request};
use crate::mock::Mock;
use crate::{Script, pair, relay_to, wait_for, words};

/// Different patterns, all of which match the channel `news`.
fn overlapping(number: usize) -> String {
    format!("new[s{number}]")
}

#[test]
fn nothing_is_given_up_before_its_cover_is_confirmed() {
    let (_mock, relay, mut link) = Mock::linked(&["--upstream-max-patterns", "1"]);
    let (mut first, mut second) = (relay.connect(), relay.connect());
    first.say("PSUBSCRIBE app.1.*");
    link.gets("PSUBSCRIBE app.1.*")
        .reply(">psubscribe app.1.* 1");
    first.hear("psubscribe app.1.* 1");

    second.say("PSUBSCRIBE app.2.*");
    link.gets("PSUBSCRIBE app.*")
        .reply(">pmessage app.1.* app.1.x old; >psubscribe app.* 2");
    second.hear("psubscribe app.2.* 1");
    link.reply(">pmessage app.* app.1.x both; >pmessage app.1.* app.1.x both")
        .reply(">pmessage app.* app.1.x both; >pmessage app.1.* app.1.x both");
    link.gets("PUNSUBSCRIBE app.1.*")
        .reply(">punsubscribe app.1.* 1; >pmessage app.* app.3.x unwanted")
        .reply(">pmessage app.* app.2.x new");
    second.hear("pmessage app.2.* app.2.x new");

    drop(second);
    link.gets("PSUBSCRIBE app.1.*")
        .reply(">pmessage app.* app.1.x last; >psubscribe app.1.* 2")
        .gets("PUNSUBSCRIBE app.*");
    for payload in ["old", "both", "both", "last"] {
        first.hear(&format!("pmessage app.1.* app.1.x {payload}"));
    }
    link.reply(">punsubscribe app.* 1");
    link.pongs_for_ever();
    first.expect_quiet();
}

#[test]
fn thousands_of_patterns_take_a_few_and_a_wide_one_leaves_with_its_client() {
    let (upstream, relay) = pair(&[]);
    let patterns = Vec::from_iter((0..5000).map(|n| format!("app.{n}.*")));
    let mut listener = relay.subscriber(&format!("PSUBSCRIBE {}", patterns.join(" ")));
    let mut direct = upstream.connect();
    direct
        .say("PUBLISH app.4999.x 1; PUBLISH log 2")
        .hear("1; 0");
    listener.hear("pmessage app.4999.* app.4999.x 1");
    wait_for(&upstream, "pubsub_patterns", "10");

    let wide = relay.subscriber("PSUBSCRIBE *.error");
    wait_for(&upstream, "pubsub_patterns", "1");
    drop(wide);
    wait_for(&upstream, "pubsub_patterns", "10");
    relay.connect().ok("CONFIG SET upstream-max-patterns 0");
    wait_for(&upstream, "pubsub_patterns", "5000");
    drop(listener);
    wait_for(&upstream, "pubsub_patterns", "0");
}

#[test]
fn overlapping_patterns_bring_one_copy() {
    let (upstream, relay) = pair(&[]);
    let subscriber = |n| relay.subscriber(&format!("PSUBSCRIBE {}", overlapping(n)));
    let mut listeners = Vec::from_iter((0..40).map(subscriber));
    wait_for(&upstream, "pubsub_patterns", "1");
    let payload = "x".repeat(1 << 20);
    let mut direct = upstream.connect();
    direct
        .send(request(&["PUBLISH", "news", &payload]))
        .hear("1");
    for listener in &mut listeners {
        assert_eq!(listener.read().texts()[3], payload);
    }
}

#[test]
fn a_long_pattern_does_not_come_back_with_each_message() {
    let (upstream, relay) = pair(&[]);
    let pattern = format!("a{}", "*".repeat(5000));
    let mut listener = relay.subscriber(&format!("PSUBSCRIBE {pattern}"));
    assert_eq!(relay.connect().info("upstream_covering_patterns"), "1");
    upstream.connect().say("PUBLISH ab 1").hear("1");
    listener.hear(&format!("pmessage {pattern} ab 1"));
}

#[test]
fn a_refused_cover_gives_way_to_the_exact_patterns() {
    let upstream = Server::start(&[]);
    let patterns = Vec::from_iter((0..100).map(overlapping));
    let rules = format!("resetchannels &news &{}", patterns.join(" &"));
    upstream
        .connect()
        .ok(&format!("ACL SETUSER default {rules}"))
        .ok("CONFIG SET client-output-buffer-limit \"pubsub 2mb 0 0\"");
    let relay = relay_to(upstream.port, &[]);
    let subscriber = |pattern| relay.subscriber(&format!("PSUBSCRIBE {pattern}"));
    let mut listeners: Vec<Connection> = patterns.iter().map(subscriber).collect();
    assert_eq!(upstream.connect().info("pubsub_patterns"), "100");
    relay.connect().say("PSUBSCRIBE other*").hear("-NOPERM...");

    // Each comes back a hundred times, so they have to go up a few at a time.
    let (mut client, payload) = (relay.connect(), "x".repeat(1000));
    client.send(request(&["PUBLISH", "news", &payload]).repeat(200));
    client.expect(":100\r\n".repeat(200));
    for _ in 0..200 {
        assert!(words(&listeners[99].read()).ends_with(&payload));
    }
    client
        .send(request(&["PUBLISH", "news", &payload.repeat(30)]))
        .hear("-ERR What the upstream would send back...");
    assert_eq!(client.info("upstream_losses"), "0");
}
