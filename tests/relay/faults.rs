//! Links that close, fall silent or talk nonsense.

use crate::common::{Connection, Server, free_port, request};
use crate::mock::{Link, Mock};
use crate::{Script, pair, relay_to, resp3, wait_for};

const DOWN: &str = "-ERR The upstream link is down...";
const LOST: &str = "-ERR The upstream link was lost...";

fn subscriber(relay: &Server, link: &mut Link, channel: &str) -> Connection {
    let mut client = relay.connect();
    client.say(&format!("SUBSCRIBE {channel}"));
    link.gets(&format!("SUBSCRIBE {channel}"))
        .reply(&format!(">subscribe {channel} 1"));
    client.hear(&format!("subscribe {channel} 1"));
    client
}

#[test]
fn with_keep_a_loss_gives_errors_and_repeats_no_publish() {
    let (mock, relay, mut link) = Mock::linked(&["--upstream-loss", "keep"]);
    let mut listener = subscriber(&relay, &mut link, "a");
    let (mut client, mut committer) = (relay.connect(), relay.connect());
    client.say("PUBLISH a 1; PUBLISH a 2");
    link.gets("PUBLISH a 1; PUBLISH a 2");
    committer
        .say("MULTI; PUBLISH a 3; PUBLISH a 4; EXEC")
        .hear("OK; QUEUED; QUEUED");
    link.gets("MULTI; PUBLISH a 3; PUBLISH a 4; EXEC")
        .reply(":1; >message a 1");
    drop(link);
    listener.hear("message a 1");
    client
        .hear("1")
        .hear(LOST)
        .say("PUBLISH a 5; PING")
        .hear(DOWN)
        .hear("PONG");
    committer
        .hear(LOST)
        .say("MULTI; PUBLISH a 6; EXEC")
        .hear("OK; QUEUED; -EXECABORT...");
    assert_eq!(client.info("upstream_state"), "down");

    let mut link = mock.greet("standalone");
    link.gets("SUBSCRIBE a").reply(">subscribe a 1");
    client.say("PUBLISH a 7");
    link.gets("PUBLISH a 7").reply(":0");
    client.hear("1");
    assert_eq!(client.info("upstream_reconnects"), "1");
}

#[test]
fn with_keep_subscribers_stay_unless_the_upstream_now_refuses_them() {
    let (mock, relay, mut link) = Mock::linked(&["--upstream-loss", "keep"]);
    let [mut kept, mut refused] = ["a", "b"].map(|channel| subscriber(&relay, &mut link, channel));
    drop(link);
    wait_for(&relay, "upstream_state", "down");
    kept.say("PING").hear("pong ");
    let mut link = mock.greet("standalone");
    link.gets("SUBSCRIBE a; SUBSCRIBE b")
        .reply("-LOADING wait; -NOPERM no");
    refused.expect_closed();
    link.gets("SUBSCRIBE a")
        .reply(">subscribe a 1; >message a again");
    kept.hear("message a again");
}

#[test]
fn a_missed_heartbeat_is_a_loss() {
    let (_mock, relay, mut link) = Mock::linked(&[]);
    let mut listener = subscriber(&relay, &mut link, "a");
    relay
        .connect()
        .say("CONFIG SET upstream-timeout 1")
        .hear("OK");
    listener.expect_closed();
    link.holds("HELLO 3");
    assert!(
        relay
            .connect()
            .info("upstream_last_error")
            .ends_with("no answer in 1 s")
    );
}

#[test]
fn nonsense_from_the_upstream_is_a_loss_and_no_answer() {
    let (mock, relay, mut link) = Mock::linked(&[]);
    for nonsense in [
        "HTTP/1.1 400 Bad Request",
        "+OK",
        ">subscribe a 1",
        ">message a",
        "$-7",
    ] {
        let mut client = relay.connect();
        client.say("PUBLISH a 1");
        link.gets("PUBLISH a 1").reply(nonsense);
        client.expect_closed();
        link = mock.greet("standalone");
        wait_for(&relay, "upstream_state", "up");
    }
}

#[test]
fn ping_can_be_made_to_check_the_link() {
    let (mock, relay, mut link) = Mock::linked(&["--upstream-loss", "keep"]);
    let mut listener = subscriber(&relay, &mut link, "a");
    let mut checker = relay.connect();
    drop(link);
    wait_for(&relay, "upstream_state", "down");
    checker
        .say("PING; CONFIG SET ping-checks-upstream yes; PING; PING x")
        .hear("PONG; OK; -ERR The upstream link is down; -ERR The upstream link is down");
    listener.say("PING").hear("pong ");
    let _link = mock.greet("standalone");
    wait_for(&relay, "upstream_state", "up");
    checker.say("PING").hear("PONG");
}

#[test]
fn a_relay_behind_one_that_keeps_its_subscribers_learns_of_the_loss() {
    let (upstream, middle) = pair(&["--upstream-loss", "keep"]);
    let edge = relay_to(middle.port, &[]);
    let mut listener = edge.subscriber("SUBSCRIBE a");
    drop(upstream);
    listener.expect_closed();
    wait_for(&edge, "upstream_state", "down");
}

#[test]
fn an_attribute_before_any_frame_is_skipped() {
    let (_mock, relay, mut link) = Mock::linked(&[]);
    let noted = |frame: &str| format!("|1; +note; *2; :1; :2; {frame}");
    let (mut listener, mut client) = (relay.connect(), relay.connect());
    listener.say("SUBSCRIBE a");
    link.gets("SUBSCRIBE a").reply(&noted(">subscribe a 1"));
    listener.hear("subscribe a 1");
    client.say("PUBLISH a 1; MULTI; PUBLISH a 2; PUBLISH b 3; EXEC");
    link.gets("PUBLISH a 1")
        .reply(&[":1", ">message a 1"].map(noted).join("; "));
    let frames = [
        "+OK",
        "+QUEUED",
        "+QUEUED",
        "*2",
        ":1",
        ":0",
        ">message a 2",
    ];
    link.gets("MULTI; PUBLISH a 2; PUBLISH b 3; EXEC")
        .reply(&frames.map(noted).join("; "));
    client.hear("1; OK; QUEUED; QUEUED; 1 0");
    listener.hear("message a 1; message a 2");
}

#[test]
fn an_unsubscribe_that_met_a_busy_upstream_is_sent_again_unless_it_is_outdated() {
    let (_mock, relay, mut link) = Mock::linked(&[]);
    drop(subscriber(&relay, &mut link, "a"));
    link.gets("UNSUBSCRIBE a").reply("-BUSY a script runs");
    link.gets("UNSUBSCRIBE a");

    let mut again = relay.connect();
    again.say("SUBSCRIBE a");
    link.holds("PING; SUBSCRIBE a")
        .reply("-BUSY still; -BUSY still; -BUSY still");
    // The two are tried again at the same tick, in either order.
    while link.next() == "UNSUBSCRIBE a" {
        link.reply(">unsubscribe a 0");
    }
    link.reply(">subscribe a 1");
    again.hear("subscribe a 1");
    link.holds("HELLO 3");
}

#[test]
fn a_relay_starts_without_its_upstream() {
    let relay = relay_to(free_port(), &["--upstream-loss", "keep"]);
    relay
        .connect()
        .say("PUBLISH a 1; PING")
        .hear(DOWN)
        .hear("PONG");

    let mock = Mock::new();
    let relay = relay_to(mock.port, &[]);
    let mut early = relay.connect();
    early.say("PUBLISH a 1");
    assert_eq!(relay.connect().info("upstream_state"), "connecting");
    let mut link = mock.greet("standalone");
    link.gets("PUBLISH a 1").reply(":0");
    early.hear("0");
}

#[test]
fn a_sentinel_is_followed_to_the_new_master() {
    let (sentinel, old, new) = (Mock::new(), Mock::new(), Mock::new());
    let relay = relay_to(sentinel.port, &["--upstream-sentinel-master", "main"]);
    let question = "SENTINEL GET-MASTER-ADDR-BY-NAME main";
    let mut guide = sentinel.greet("sentinel");
    guide.gets("SUBSCRIBE +switch-master").gets(question);
    guide.reply(&format!(
        ">subscribe +switch-master 1; *2; +127.0.0.1; +{}",
        old.port
    ));
    let mut link = old.greet("standalone");
    let mut listener = subscriber(&relay, &mut link, "a");

    guide.reply(">message +switch-master main").gets(question);
    guide.reply(&format!("*2; +127.0.0.1; +{}", new.port));
    listener.expect_closed();
    let mut too_early = new.accept();
    too_early.next();
    too_early.gets("CONFIG GET proto-max-bulk-len");
    too_early
        .reply("%2; +mode; +standalone; +role; +replica")
        .0
        .expect_closed();
    let mut link = new.greet("standalone");
    drop(guide);
    subscriber(&relay, &mut link, "b");
    assert_eq!(
        relay.connect().info("upstream_address"),
        format!("127.0.0.1:{}", new.port)
    );
}

#[test]
fn a_client_that_is_closed_in_its_own_exec_has_published_once() {
    let long = "x".repeat(200_000);
    let endings = [
        ("its output limit", vec!["ECHO", &long]),
        (
            "CLIENT KILL",
            vec!["CLIENT", "KILL", "TYPE", "pubsub", "SKIPME", "no"],
        ),
        ("losing its rights", vec!["AUTH", "nobody", "any"]),
    ];
    let (upstream, relay) = pair(&["--client-output-buffer-limit", "pubsub 100kb 0 0"]);
    let mut listener = upstream.subscriber("SUBSCRIBE orders");
    let mut admin = relay.connect();
    admin.ok("ACL SETUSER nobody on nopass +@all resetchannels");
    for (cause, ending) in endings {
        let mut client = resp3(&relay);
        client
            .say("SUBSCRIBE own; MULTI")
            .hear("subscribe own 1; OK");
        client.send(request(&ending)).hear("QUEUED");
        client.say("PUBLISH orders once; EXEC").read_to_end();
        admin.send(request(&["PUBLISH", "orders", cause])).hear("1");
        listener.hear(&format!("message orders once; message orders {cause}"));
    }
}

#[test]
fn an_exec_that_waits_for_room_is_not_given_up_for_another_clients_subscription() {
    let (_mock, relay, mut link) = Mock::linked(&["--upstream-queue-limit", "1kb"]);
    let mut subscriber = relay.connect();
    subscriber.say("SUBSCRIBE a");
    link.gets("SUBSCRIBE a");
    let filling = format!("PUBLISH b {}", "x".repeat(2000));
    let mut filler = relay.connect();
    filler.say(&filling);
    link.gets(&filling);

    let mut leaver = relay.connect();
    leaver.say("MULTI; PUBLISH b last; EXEC");
    leaver.stream().shutdown(std::net::Shutdown::Write).unwrap();
    leaver.hear("OK; QUEUED");
    link.reply("-LOADING not yet").gets("SUBSCRIBE a");
    link.reply(":0; >subscribe a 1").gets("PUBLISH b last");
    link.reply(":0");
    leaver.hear("0");
}
