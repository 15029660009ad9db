//! Messages from the upstream on names that PUBLISH here would refuse as too long for the patterns.

use crate::common::{Connection, Server, message, request};
use crate::{Script, pair};

const MIB: usize = 1 << 20;

fn with_patterns(relay: &Server, patterns: impl Iterator<Item = String>) -> Connection {
    relay.subscriber(&format!(
        "PSUBSCRIBE {}",
        Vec::from_iter(patterns).join(" ")
    ))
}

#[test]
fn patterns_that_the_name_rules_out_cost_nobody_anything() {
    let (upstream, relay) = pair(&[]);
    let channel = format!("app.17.{}.error", "x".repeat(MIB));
    let mut many = with_patterns(&relay, (0..1000).map(|it| format!("app.{it}.*x?x*")));
    let mut both = relay.subscriber("PSUBSCRIBE app.*.error app.*x.e*");
    both.send(request(&["SUBSCRIBE", &channel])).read();

    let publish = request(&["PUBLISH", &channel, "hello"]);
    assert!(crate::words(&relay.connect().send(&publish).read()).contains("too long"));
    upstream.connect().send(publish.repeat(2)).read();
    let by = |pattern| request(&["pmessage", pattern, &channel, "hello"]);
    many.expect(by("app.17.*x?x*").repeat(2)).expect_quiet();
    let each = [
        message(&channel, "hello"),
        by("app.*.error"),
        by("app.*x.e*"),
    ];
    both.expect(each.concat().repeat(2)).expect_quiet();
}

#[test]
fn only_the_client_whose_patterns_cost_too_much_is_closed() {
    let (upstream, relay) = pair(&[]);
    let channel = "x".repeat(MIB) + "!end";
    let mut costly = with_patterns(&relay, (0..2000).map(|it| format!("*x?[a{it}]*")));
    let mut modest = relay.subscriber("PSUBSCRIBE *x?e*");

    let mut publisher = upstream.connect();
    publisher
        .send(request(&["PUBLISH", &channel, "first"]))
        .read();
    publisher.call("PUBLISH x!e second");
    modest.expect(request(&["pmessage", "*x?e*", &channel, "first"]));
    modest.hear("pmessage *x?e* x!e second");
    costly.expect_closed();
    relay.await_log("its patterns cost too much");
    assert_eq!(relay.connect().info("upstream_losses"), "0");
}
