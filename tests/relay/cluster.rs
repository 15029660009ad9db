//! A Cluster of two masters, played by mocks so that its races can be staged.

use crate::common::Server;
use crate::mock::{Link, Mock};
use crate::{Script, relay_to, wait_for};

/// `bar` is in slot 5061, at the first master. `foo` is in slot 12182, at the second.
struct Stage {
    relay: Server,
    first: Link,
    second: Link,
    /// The error with which the second master gives `foo` to the first.
    moved: String,
    /// The answer to CLUSTER SLOTS before that.
    slots: String,
    _others: ([Mock; 2], Link),
}

fn stage(flags: &[&str]) -> Stage {
    let (stage, home) = stage_with_main_link(flags);
    home.pongs_for_ever();
    stage
}

fn stage_with_main_link(flags: &[&str]) -> (Stage, Link) {
    let mocks = [Mock::new(), Mock::new()];
    let [a, b] = mocks.each_ref().map(|mock| mock.port);
    let relay = relay_to(b, flags);
    let mut guide = mocks[1].greet("cluster");
    let slots = format!("*2; *3; :8192; :16383; *2; _; :{b}; *3; :0; :8191; *2; +127.0.0.1; :{a}");
    guide.gets("CLUSTER SLOTS").reply(&slots);
    let [home, first, second] = [0, 0, 1].map(|at| mocks[at].greet("cluster"));
    wait_for(&relay, "upstream_shards_up", "2");
    let moved = format!("-MOVED 12182 127.0.0.1:{a}");
    let stage = Stage {
        relay,
        first,
        second,
        moved,
        slots,
        _others: (mocks, guide),
    };
    (stage, home)
}

#[test]
fn answers_from_two_masters_come_in_the_order_of_the_requests() {
    let mut it = stage(&[]);
    let mut client = it.relay.connect();
    client.say("SPUBLISH foo 1; SPUBLISH x{bar} 2");
    it.first
        .gets("SPUBLISH x{bar} 2")
        .reply("-CLUSTERDOWN first");
    wait_for(&it.relay, "upstream_queue_publishes", "1");
    it.second.gets("SPUBLISH foo 1").reply(":9");
    client.hear("9; -CLUSTERDOWN first");
}

#[test]
fn an_exec_that_loses_its_subscription_while_a_master_has_its_publish_is_closed() {
    let (mut it, mut home) = stage_with_main_link(&[]);
    let mut client = it.relay.connect();
    client.say("MULTI; SUBSCRIBE a; SPUBLISH foo 1; EXEC");
    // The main link's heartbeat in a Cluster.
    while home.next() == "CLUSTER SLOTS" {
        home.reply(&it.slots);
    }
    home.reply(">subscribe a 1");
    it.second.gets("SPUBLISH foo 1");
    drop(home);
    wait_for(&it.relay, "upstream_subscriptions", "0");
    it.second.reply(":0");
    client.hear("OK; QUEUED; QUEUED").expect_closed();
}

#[test]
fn redirected_publishes_keep_their_order() {
    let mut it = stage(&[]);
    let (mut client, mut committer) = (it.relay.connect(), it.relay.connect());
    client.say("SPUBLISH foo 1; SPUBLISH foo 2");
    it.second.gets("SPUBLISH foo 1; SPUBLISH foo 2");
    committer
        .say("MULTI; SPUBLISH foo 3; SPUBLISH {foo}x 4; EXEC")
        .hear("OK; QUEUED; QUEUED");
    it.second
        .gets("MULTI; SPUBLISH foo 3; SPUBLISH {foo}x 4; EXEC")
        .reply(&it.moved);
    it.relay.connect().say("PING").hear("PONG");
    client.say("SPUBLISH foo 5");
    it.relay.connect().say("PING").hear("PONG");
    it.second
        .reply(&format!("{0}; +OK; {0}; {0}; -EXECABORT", it.moved));
    it.first
        .gets("SPUBLISH foo 1; SPUBLISH foo 2; MULTI; SPUBLISH foo 3; SPUBLISH {foo}x 4; EXEC");
    it.first
        .gets("SPUBLISH foo 5")
        .reply(":0; :0; +OK; +QUEUED; +QUEUED; *2; :0; :0; -TRYAGAIN x");
    it.first.gets("SPUBLISH foo 5").reply(":0");
    client.hear("0; 0; 0");
    committer.hear("0 0");
}

#[test]
fn with_keep_endless_redirection_ends_in_an_error_of_our_own() {
    let mut it = stage(&["--upstream-loss", "keep"]);
    let mut client = it.relay.connect();
    client.say("SPUBLISH foo 1");
    for _ in 0..31 {
        it.second
            .gets("SPUBLISH foo 1")
            .reply("-ASK 12182 127.0.0.1:1");
    }
    client.hear("-ERR The upstream keeps redirecting...");
}

#[test]
fn a_moved_slot_is_a_loss_for_its_subscribers_alone() {
    let mut it = stage(&[]);
    let [mut cut, mut other] = ["foo", "a"].map(|channel| {
        let mut client = it.relay.connect();
        client.say(&format!("SSUBSCRIBE {channel}"));
        it.second
            .gets(&format!("SSUBSCRIBE {channel}"))
            .reply(&format!(">ssubscribe {channel} 1"));
        it.first.passes_fence();
        client.hear("ssubscribe ...");
        client
    });
    it.second
        .reply(">smessage foo last; >sunsubscribe foo 1; >smessage a still");
    cut.hear("smessage foo last").expect_closed();
    other.hear("smessage a still");

    let mut again = it.relay.connect();
    again.say("SSUBSCRIBE foo");
    it.second
        .gets("CLUSTER SLOTS")
        .reply(&it.slots)
        .gets("SSUBSCRIBE foo")
        .reply(&it.moved);
    it.first.gets("SSUBSCRIBE foo").reply(">ssubscribe foo 1");
    again.hear("ssubscribe foo 1");
}

#[test]
fn a_move_that_crosses_an_unsubscribe_confuses_no_later_request() {
    let mut it = stage(&[]);
    let mut client = it.relay.connect();
    client.say("SSUBSCRIBE foo; SUNSUBSCRIBE");
    it.first.passes_fence();
    it.second
        .gets("SSUBSCRIBE foo")
        .reply(">ssubscribe foo 1")
        .gets("SUNSUBSCRIBE foo; HELLO");
    client
        .hear("ssubscribe foo 1; sunsubscribe foo 0")
        .say("SPUBLISH a 1");
    it.second.gets("SPUBLISH a 1");
    it.second.reply(&format!(
        ">sunsubscribe foo 0; {}; %0; -NOPERM mine",
        it.moved
    ));
    client.hear("-NOPERM mine");
}
