//! Through a relay, a client is told what one server would tell it, in the same order.

use std::net::Shutdown;

use crate::common::{Server, eventually, request};
use crate::{Script, pair, resp3, wait_for, words};

#[test]
fn a_pipeline_gets_the_bytes_that_one_server_sends() {
    let limits = ["--user", "few", "on", "nopass", "+@all", "&a*"];
    let scripts = [
        "PUBLISH a 1; PING; PUBLISH a 2; NOSUCH x; PUBLISH a; SPUBLISH a 3; ECHO e; PUBLISH a 4",
        "HELLO 3; SUBSCRIBE a b a; PUBLISH a 1; PUBLISH b 2; PING; UNSUBSCRIBE a; PUBLISH a 3",
        "HELLO 3; PSUBSCRIBE * a* ?b; SUBSCRIBE ab; PUBLISH ab 1; PUBLISH ab 1; PUBLISH cb 1; PUBLISH cb 1",
        "HELLO 3; SSUBSCRIBE a; PSUBSCRIBE *; SPUBLISH a 1; PUBLISH a 2; RESET; SPUBLISH a 3",
        "HELLO 3; SUBSCRIBE a; PUBLISH a 1; UNSUBSCRIBE; SUBSCRIBE a; PUBLISH a 2; UNSUBSCRIBE a",
        "SUBSCRIBE a; PUBLISH a 1; PING; UNSUBSCRIBE; PUBLISH a 2",
        "PUBLISH a 1; CLIENT REPLY SKIP; PUBLISH a 2; PUBLISH a 3; CLIENT REPLY SKIP; PUBLISH a; PING",
        "CLIENT REPLY OFF; PUBLISH a 1; NOSUCH; PUBLISH a 2; CLIENT REPLY ON; PUBLISH a 3",
        "AUTH few x; PUBLISH a 1; PUBLISH b 2; PUBLISH a 3; SUBSCRIBE a b; PING",
        "HELLO 3; SUBSCRIBE a; MULTI; PUBLISH a 1; PING; SPUBLISH a 2; PUBLISH a 3; EXEC; PING",
        "HELLO 3; MULTI; SUBSCRIBE a b; PSUBSCRIBE a*; SSUBSCRIBE c; PUBLISH a 1; EXEC; PUBLISH b 2",
        "MULTI; PUBLISH a 1; NOSUCH; EXEC; MULTI; PUBLISH a 2; DISCARD; MULTI; EXEC; EXEC",
        "CLIENT REPLY OFF; MULTI; PUBLISH a 1; PUBLISH a 2; EXEC; CLIENT REPLY ON",
        "PUBLISH a 1; PUBLISH a 2; *x",
    ];
    let ((_upstream, relay), alone) = (pair(&limits), Server::start(&limits));
    for script in scripts {
        let [relayed, direct] = [&relay, &alone].map(|server| {
            let (mut client, rest) = match script.strip_prefix("HELLO 3; ") {
                Some(rest) => (resp3(server), rest),
                None => (server.connect(), script),
            };
            client
                .say(&format!("{rest}; QUIT"))
                .read_to_end()
                .0
                .escape_ascii()
                .to_string()
        });
        assert_eq!(relayed, direct, "{script}");
    }
    wait_for(&relay, "upstream_subscriptions", "0");
}

#[test]
fn a_pipeline_goes_upstream_in_any_spelling_and_under_any_name() {
    let (upstream, relay) = pair(&["--rename-command", "spublish", "shout"]);
    let mut listener = upstream.connect();
    listener.say("SUBSCRIBE a").hear("subscribe a 1");
    listener.say("SSUBSCRIBE a").hear("ssubscribe a 1");
    for (command, push) in [("pUbLiSh", "message"), ("shout", "smessage")] {
        let requests = (0..100).flat_map(|n| request(&[command, "a", &n.to_string()]));
        let mut publisher = relay.connect();
        publisher.send(Vec::from_iter(requests));
        publisher.expect(":1\r\n".repeat(100));
        for n in 0..100 {
            listener.hear(&format!("{push} a {n}"));
        }
    }
}

#[test]
fn a_client_that_stops_sending_still_gets_every_answer() {
    let (upstream, relay) = pair(&[]);
    let mut listener = upstream.connect();
    listener.say("SUBSCRIBE a").hear("subscribe a 1");
    for (script, replies) in [
        ("PUBLISH a 1; PUBLISH a 2", ":1\r\n:1\r\n"),
        ("PUBLISH a 1; PING; PUBLISH a 2", ":1\r\n+PONG\r\n:1\r\n"),
        ("CLIENT REPLY OFF; PUBLISH a 1; PUBLISH a 2", ""),
        (
            "MULTI; PUBLISH a 1; PUBLISH a 2; EXEC",
            "+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n:1\r\n:1\r\n",
        ),
    ] {
        let mut client = relay.connect();
        client
            .say(script)
            .stream()
            .shutdown(Shutdown::Write)
            .unwrap();
        client.expect(replies).expect_closed();
        listener.hear("message a 1; message a 2");
    }
}

#[test]
fn many_names_in_one_command_are_all_held_upstream_when_the_first_is_confirmed() {
    let (upstream, relay) = pair(&["--upstream-queue-limit", "4kb"]);
    let names = Vec::from_iter((0..20_000).map(|n| format!("name-{n}")));
    let mut client = relay.connect();
    client.send(request(
        &[&["SUBSCRIBE".to_owned()], names.as_slice()].concat(),
    ));
    client.hear("subscribe name-0 1");
    assert_eq!(upstream.connect().info("pubsub_channels"), "20000");
    for (count, name) in (1..).zip(&names).skip(1) {
        client.hear(&format!("subscribe {name} {count}"));
    }
    drop(client);
    wait_for(&upstream, "pubsub_channels", "0");
    wait_for(&relay, "upstream_subscriptions", "0");
}

#[test]
fn a_large_message_to_oneself_comes_between_its_reply_and_the_next() {
    let (_upstream, relay) = pair(&[]);
    let (mut client, large) = (resp3(&relay), "x".repeat(3 << 20));
    client.say("SUBSCRIBE a").hear("subscribe a 1");
    client
        .send(request(&["PUBLISH", "a", &large]))
        .say("UNSUBSCRIBE a");
    client.hear(&format!("1; message a {large}; unsubscribe a 0"));
}

#[test]
fn an_unknown_command_does_not_overtake_a_message_to_oneself() {
    let (_upstream, relay) = pair(&[]);
    let mut client = resp3(&relay);
    client.say("SUBSCRIBE a").hear("subscribe a 1");
    client
        .say("PUBLISH a x; NOSUCH")
        .hear("1; message a x; -ERR unknown command...");
}

#[test]
fn a_stalled_subscriber_is_cut_and_holds_nobody_up() {
    let (upstream, relay) = pair(&["--client-output-buffer-limit", "pubsub 256kb 0 0"]);
    let (mut stalled, mut reader) = (relay.connect_narrow(), relay.connect());
    for subscriber in [&mut stalled, &mut reader] {
        subscriber.say("SUBSCRIBE a").hear("subscribe a 1");
    }
    let (mut publisher, payload) = (upstream.connect(), "x".repeat(10_000));
    for _ in 0..1000 {
        publisher.say(&format!("PUBLISH a {payload}")).hear("1");
        reader.hear("message a xxx...");
    }
    let mut admin = relay.connect();
    assert_eq!(admin.info("client_output_buffer_limit_disconnections"), "1");
    assert_eq!(admin.info("upstream_losses"), "0");
}

#[test]
fn occupancy_events_stay_where_they_happen() {
    let (upstream, relay) = pair(&["--notify-pubsub-events", "yes"]);
    let (mut direct, mut watcher) = (resp3(&upstream), relay.connect());
    direct.say("CONFIG SET notify-pubsub-events yes").hear("OK");
    watcher
        .say("SUBSCRIBE __pubsub__:occupied; PSUBSCRIBE *")
        .hear("subscribe ...; psubscribe ...");
    assert_eq!(words(&direct.call("PUBSUB CHANNELS")), "");
    direct
        .say("SUBSCRIBE there; PUBLISH marker 1")
        .hear("subscribe there 1; 1");
    watcher.hear("pmessage * marker 1");
    let mut local = relay.connect();
    local.say("SUBSCRIBE here").hear("subscribe here 1");
    direct
        .say("PUBLISH marker 2; CONFIG SET notify-pubsub-events no")
        .hear("1; OK");
    watcher.hear("message __pubsub__:occupied here; pmessage * __pubsub__:occupied here");
    watcher.hear("pmessage * marker 2");

    relay
        .connect()
        .say("CONFIG SET notify-pubsub-events no")
        .hear("OK");
    eventually("it is an ordinary channel", || {
        words(&direct.call("PUBSUB NUMSUB __pubsub__:occupied")).ends_with(" 1")
    });
}
