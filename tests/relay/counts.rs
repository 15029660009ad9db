//! Several relays in front of one aecast answer as one server.

use super::*;
use crate::common::Value;

fn fleet() -> (Server, [Server; 2]) {
    let upstream = Server::start(&[]);
    let relays = [(); 2].map(|()| relay_to(upstream.port, &[]));
    for relay in &relays {
        wait_for(relay, "upstream_counts", "exact");
    }
    (upstream, relays)
}

#[test]
fn pubsub_covers_all_relays_and_the_upstream() {
    let (upstream, [here, there]) = fleet();
    let mut leaving = there.subscriber("SUBSCRIBE a b");
    let _staying = [&here, &there, &upstream].map(|it| it.subscriber("SUBSCRIBE a"));
    let _shard = [&there, &there].map(|it| it.subscriber("SSUBSCRIBE s"));
    let mut asker = here.connect();
    for (requests, replies) in [
        ("PUBSUB NUMSUB a b c", "a 4 b 1 c 0"),
        ("PUBSUB SHARDNUMSUB s a; PUBSUB SHARDCHANNELS", "s 2 a 0; s"),
        ("PUBSUB CHANNELS; PUBSUB CHANNELS b*", "a b; b"),
        ("PUBSUB CHANNELS a b", "-ERR unknown subcommand or..."),
        ("PUBLISH b x; SPUBLISH s x; PUBLISH c x", "1; 1; 0"),
        (
            "MULTI; PUBSUB CHANNELS b; PUBLISH b x; PUBSUB NUMSUB a; EXEC",
            "OK; QUEUED; QUEUED; QUEUED; b 1 a 4",
        ),
    ] {
        asker.say(requests).hear(replies);
    }
    leaving.hear("message b x; message b x");
    leaving.say("UNSUBSCRIBE b").hear("unsubscribe b 1");
    asker.say("PUBSUB NUMSUB b; PUBSUB CHANNELS").hear("b 0; a");
}

#[test]
fn a_relay_that_shuts_down_does_not_go_on_counting_for_subscribers_that_are_gone() {
    let (_mock, relay, mut link) = mock::Mock::linked(&["--shutdown-timeout", "600"]);
    let [mut subscriber, mut publisher] = [(); 2].map(|()| relay.connect());
    subscriber.say("SUBSCRIBE a");
    link.gets("SUBSCRIBE a").reply(">subscribe a 1");
    // The shutdown waits for its answer.
    publisher.say("PUBLISH b x");
    link.gets("PUBLISH b x");
    relay.signal("TERM");
    relay.await_log("SIGTERM");
    drop(subscriber);
    while link.read() != "UNSUBSCRIBE a" {}
}

#[test]
fn a_transaction_counts_its_own_subscriptions() {
    let (_upstream, [here, there]) = fleet();
    let _others = [&there, &there].map(|it| it.subscriber("SUBSCRIBE a"));
    resp3(&here)
        .say("MULTI; PUBSUB NUMSUB a; SUBSCRIBE a; PUBSUB NUMSUB a; EXEC")
        .hear("OK; QUEUED; QUEUED; QUEUED; a 2 subscribe a 1 a 3");
}

#[test]
fn without_its_link_a_relay_answers_for_its_own_clients_only_under_keep() {
    let (upstream, [relay, _]) = fleet();
    relay.connect().ok("CONFIG SET upstream-loss keep");
    let _listeners = [&relay, &upstream].map(|it| it.subscriber("SUBSCRIBE a"));
    relay.connect().say("PUBSUB NUMSUB a").hear("a 2");
    drop(upstream);
    wait_for(&relay, "upstream_state", "down");
    let mut asker = relay.connect();
    asker.say("PUBSUB NUMSUB a; PUBSUB CHANNELS").hear("a 1; a");
}

#[test]
fn the_lists_of_a_transaction_have_one_limit_together() {
    let (upstream, [relay, _]) = fleet();
    let mut asker = relay.connect();
    asker.ok("CONFIG SET upstream-read-buffer-limit 2mb");
    let names = Vec::from_iter((0..700).map(|n| format!("{n:.<1000}")));
    let subscriber =
        |names: &[String]| upstream.subscriber(&format!("SUBSCRIBE {}", names.join(" ")));
    let _listeners = Vec::from_iter(names.chunks(50).map(subscriber));
    for _ in 0..2 {
        asker
            .say("MULTI; PUBSUB CHANNELS; PUBSUB CHANNELS; PUBSUB CHANNELS; PUBSUB CHANNELS 7.*")
            .hear("OK; QUEUED; QUEUED; QUEUED; QUEUED");
        let lists = asker.call("EXEC");
        let [first, second, Value::Error(error), narrow] = lists.list() else {
            panic!("the third does not fit");
        };
        assert!(error.contains("upstream-read-buffer-limit"), "{error}");
        let lengths = [first, second, narrow].map(|it| it.list().len());
        assert_eq!(lengths, [700, 700, 1]);
    }
}

#[test]
fn a_relay_behind_a_relay_counts_as_one_and_says_so() {
    let (_upstream, [here, there]) = fleet();
    let behind = relay_to(here.port, &[]);
    behind.await_log("another relay counts as one subscriber");
    let _listeners = [&behind, &behind, &there, &there].map(|it| it.subscriber("SUBSCRIBE a"));
    behind.connect().say("PUBSUB NUMSUB a").hear("a 4");
    there.connect().say("PUBSUB NUMSUB a").hear("a 3");
    assert_eq!(behind.connect().info("upstream_counts"), "partial");
}

#[test]
fn a_pipeline_cannot_publish_on_a_reserved_name() {
    let (upstream, [relay, _]) = fleet();
    let mut spy = upstream.subscriber("SSUBSCRIBE __aecast__:x");
    let channels = ["a", "a", "a", "__aecast__:x", "a"];
    let requests = channels.map(|channel| crate::common::request(&["SPUBLISH", channel, "x"]));
    let mut client = relay.connect();
    client
        .send(requests.concat())
        .hear("0; 0; 0; -ERR Names...; 0");
    spy.expect_quiet();
}

#[test]
fn a_monitor_is_shown_the_messages_of_the_upstream_and_nothing_of_the_counts() {
    let (upstream, [here, there]) = fleet();
    let _listener = here.subscriber("PSUBSCRIBE *");
    let mut monitor = here.connect();
    monitor.ok("MONITOR");
    there.connect().call("PUBSUB NUMSUB a");
    let requests = ["1", "2", "3"].map(|text| crate::common::request(&["PUBLISH", "a", text]));
    upstream.connect().send(requests.concat()).hear("1; 1; 1");
    for text in 1..=3 {
        let origin = format!("[0 upstream:127.0.0.1:{}]", upstream.port);
        let line = words(&monitor.read());
        let expected = format!(r#"{origin} "publish" "a" "{text}""#);
        assert!(line.ends_with(&expected), "{line}");
    }
}

#[test]
fn a_subscribe_that_waits_shows_among_its_clients_subscriptions() {
    let (_mock, relay, _link) = mock::Mock::linked(&[]);
    let mut admin = relay.connect();
    for requests in ["SUBSCRIBE a b", "MULTI; PSUBSCRIBE a b; EXEC"] {
        let mut client = relay.connect();
        let question = format!("CLIENT SUBSCRIPTIONS {}", client.id());
        assert_eq!(admin.call(&question).list().len(), 6);
        client.say(requests);
        eventually("it waits", || admin.call(&question).list().len() == 8);
        assert_eq!(admin.call(&question).get("waiting").texts(), ["a", "b"]);
    }
}
