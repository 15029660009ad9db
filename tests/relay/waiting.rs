//! What waits for the upstream, and what does not.

use crate::common::{Connection, Server, eventually, request};
use crate::mock::Mock;
use crate::{Script, resp3, wait_for, words};

/// Waits until `count` clients have last sent `command`, and checks that they were sent nothing.
#[track_caller]
fn assert_unanswered(relay: &Server, command: &str, clients: &mut [&mut Connection]) {
    let (mut admin, mark) = (relay.connect(), format!(" cmd={command} "));
    eventually("the commands arrive", || {
        admin.call("CLIENT LIST").text().matches(&mark).count() == clients.len()
    });
    // This also wakes every held client, which must only make them look again.
    admin
        .say("CONFIG SET timeout 0")
        .hear("OK")
        .say("PING")
        .hear("PONG");
    for client in clients {
        client.stream().set_nonblocking(true).unwrap();
        assert!(
            client.stream().peek(&mut [0]).is_err(),
            "{}",
            words(&client.read())
        );
        client.stream().set_nonblocking(false).unwrap();
    }
}

#[test]
fn no_subscriber_is_confirmed_before_the_upstream_has() {
    let (_mock, relay, mut link) = Mock::linked(&[]);
    let (mut first, mut second) = (relay.connect(), relay.connect());
    first.say("SUBSCRIBE a b; PING");
    link.gets("SUBSCRIBE a; SUBSCRIBE b");
    second.say("SUBSCRIBE b");
    link.reply(">subscribe a 1; >message a early");
    assert_unanswered(&relay, "subscribe", &mut [&mut first, &mut second]);
    link.reply(">subscribe b 2").passes_fence();
    first.hear("subscribe a 1; subscribe b 2; pong ");
    second.hear("subscribe b 1");

    first.say("UNSUBSCRIBE");
    link.reply(">message a late").passes_fence();
    first.hear("message a late; unsubscribe a 1; unsubscribe b 0");
    link.gets("UNSUBSCRIBE a")
        .reply(">unsubscribe a 1; >message b once");
    second.hear("message b once");
}

#[test]
fn a_pipeline_of_subscribes_does_not_wait_for_each_in_turn() {
    let flags = ["--user", "default", "on", "nopass", "+@all", "&n*"];
    let (_mock, relay, mut link) = Mock::linked(&flags);
    let mut client = relay.connect();
    let each = |form: fn(usize) -> String| Vec::from_iter((1..=300).map(form)).join("; ");
    let requests = each(|n| format!("SUBSCRIBE n{n}"));
    client.say(&format!(
        "{requests}; SUBSCRIBE shut; PING; SSUBSCRIBE n0; RESET"
    ));
    link.gets(&requests)
        .gets("SSUBSCRIBE n0")
        .reply(&each(|n| format!(">subscribe n{n} {n}")));
    client
        .hear(&each(|n| format!("subscribe n{n} {n}")))
        .hear("-NOPERM...; pong ");
    link.reply(">ssubscribe n0 1");
    client.hear("ssubscribe n0 1; RESET");
    wait_for(&relay, "upstream_subscriptions", "0");
}

#[test]
fn a_publish_does_not_queue_behind_all_of_a_long_subscribe() {
    let (_mock, relay, mut link) = Mock::linked(&[]);
    let (mut subscriber, mut publisher) = (relay.connect(), relay.connect());
    let names = (0..30_000).map(|n| format!("name-{n}"));
    let command = Vec::from_iter(["SUBSCRIBE".into()].into_iter().chain(names));
    subscriber.send(request(&command));
    wait_for(&relay, "upstream_subscriptions_pending", "30000");
    publisher.say("PUBLISH a 1");
    // An answer to a heartbeat would be taken for that to a SUBSCRIBE before it.
    let ahead = (0..).take_while(|_| link.read() != "PUBLISH a 1").count();
    assert!(ahead < 3000, "{ahead}");
}

#[test]
fn the_answer_to_an_abandoned_request_confirms_no_later_one() {
    let (_mock, relay, mut link) = Mock::linked(&[]);
    let (mut quitter, mut client) = (relay.connect(), relay.connect());
    let id = quitter.call("CLIENT ID").integer();
    quitter.say("SUBSCRIBE a");
    link.gets("SUBSCRIBE a");
    client.say(&format!("CLIENT KILL ID {id}")).hear("1");
    link.gets("UNSUBSCRIBE a");
    client.say("SUBSCRIBE a");
    link.holds("PING; SUBSCRIBE a")
        .reply(">subscribe a 1; >message a old; >unsubscribe a 0; +PONG");
    wait_for(&relay, "upstream_messages_received", "1");
    assert_unanswered(&relay, "subscribe", &mut [&mut client]);
    link.reply(">subscribe a 1");
    client.hear("subscribe a 1");
}

#[test]
fn publishes_are_pipelined_and_count_our_link_as_its_subscribers() {
    let (_mock, relay, mut link) = Mock::linked(&[]);
    let (mut listener, mut client) = (relay.connect(), relay.connect());
    listener.say("SUBSCRIBE a");
    link.gets("SUBSCRIBE a").reply(">subscribe a 1");
    listener.hear("subscribe a 1");
    client.say("PUBLISH a 1; SPUBLISH a 2; PUBLISH b 3");
    link.gets("PUBLISH a 1; SPUBLISH a 2; PUBLISH b 3");
    assert_unanswered(&relay, "publish", &mut [&mut client]);
    link.reply(":70; >message a other; >message a 1; -NOPERM not you; :70");
    client.hear("70; -NOPERM not you; 70");
    listener.hear("message a other; message a 1");
}

#[test]
fn what_is_refused_here_is_not_forwarded() {
    let (_mock, relay, mut link) = Mock::linked(&["--user", "few", "on", "nopass", "+@all", "&a"]);
    let (mut admin, mut client) = (relay.connect(), relay.connect());
    client
        .say("AUTH few x; PUBLISH b 1; SUBSCRIBE b")
        .hear("OK; -NOPERM...; -NOPERM...");
    client
        .say("MULTI; SUBSCRIBE a; PUBLISH a 2")
        .hear("OK; QUEUED; QUEUED");
    admin
        .say("ACL SETUSER few resetchannels; CONFIG SET requirepass x")
        .hear("OK; OK");
    client.say("EXEC");
    link.passes_fence();
    client.hear("-NOPERM ACLs rules changed...");
    relay.connect().say("PUBLISH a 3").hear("-NOAUTH...");
    admin.say("PUBLISH a 4");
    link.gets("PUBLISH a 4");
}

#[test]
fn a_transaction_subscribes_first_and_publishes_in_one_piece() {
    let (_mock, relay, mut link) = Mock::linked(&[]);
    let mut client = resp3(&relay);
    client
        .say("MULTI; SUBSCRIBE a; PUBLISH a 1; PUBLISH b 2; EXEC")
        .hear("OK; QUEUED; QUEUED; QUEUED");
    link.gets("SUBSCRIBE a");
    assert_unanswered(&relay, "exec", &mut [&mut client]);
    link.reply(">subscribe a 1")
        .gets("MULTI; PUBLISH a 1; PUBLISH b 2; EXEC");
    assert_unanswered(&relay, "exec", &mut [&mut client]);
    link.reply("+OK; +QUEUED; +QUEUED; *2; :1; :0; >message a 1");
    client.hear("subscribe a 1 1 0; message a 1");

    client.say("MULTI; PUBLISH a 3; CLIENT SETNAME ran; PUBLISH b 4; EXEC; CLIENT GETNAME");
    link.gets("MULTI; PUBLISH a 3; PUBLISH b 4; EXEC");
    link.reply("+OK; +QUEUED; -NOPERM b; -EXECABORT previous errors");
    link.passes_fence();
    client.hear("OK; QUEUED; QUEUED; QUEUED");
    client.hear("-EXECABORT Transaction discarded because of: NOPERM b; nil");
}

#[test]
fn a_full_queue_pauses_publishers_and_nobody_else() {
    let (_mock, relay, mut link) = Mock::linked(&["--upstream-queue-limit", "2kb"]);
    let (mut flooder, mut other, payload) = (relay.connect(), relay.connect(), "x".repeat(1000));
    flooder.say(&vec![format!("PUBLISH a {payload}"); 30].join("; "));
    link.gets(&format!("PUBLISH a {payload}; PUBLISH a {payload}"));
    other.say("PUBLISH b small");
    assert_unanswered(&relay, "publish", &mut [&mut flooder, &mut other]);
    assert_eq!(relay.connect().info("upstream_queue_publishes"), "2");

    link.reply(":0; :0");
    let rest = Vec::from_iter((0..29).map(|_| (link.next(), link.reply(":0")).0));
    let turn = rest.iter().position(|request| request == "PUBLISH b small");
    assert!(
        turn.is_some_and(|turn| turn < 10),
        "the flooder must not starve the other: {turn:?}"
    );
    flooder.hear(&["0"; 30].join("; "));
    other.hear("0");
}

#[test]
fn a_shutdown_delivers_what_is_on_its_way() {
    let (_mock, mut relay, mut link) = Mock::linked(&["--shutdown-timeout", "60"]);
    let (mut listener, mut client) = (relay.connect(), relay.connect());
    listener.say("SUBSCRIBE a");
    link.gets("SUBSCRIBE a").reply(">subscribe a 1");
    listener.hear("subscribe a 1");
    client.say("PUBLISH a 1");
    link.gets("PUBLISH a 1");
    relay.signal("TERM");
    assert_eq!(words(&link.0.read()), "PING");
    client.say("PUBLISH a 2");
    link.reply(":1; >message a 1");
    client.hear("1").expect_closed();
    link.reply("+PONG");
    listener.hear("message a 1").expect_closed();
    assert!(relay.exit_status().success());
}
