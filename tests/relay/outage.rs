//! While the upstream is away a request waits, and then its client is closed. None gets an error.

use std::net::Shutdown;
use std::time::{Duration, Instant};

use crate::common::{Server, free_port};
use crate::mock::Mock;
use crate::{Script, relay_to, wait_for, words};

/// The reasons in `PUBSUB EVICTIONS` are `count` times this one, and it is in the log.
#[track_caller]
fn assert_evicted(relay: &Server, reason: &str, count: usize) {
    let listed = words(&relay.connect().call("PUBSUB EVICTIONS"));
    assert_eq!(listed.matches("reason").count(), count, "{listed}");
    assert_eq!(listed.matches(reason).count(), count, "{listed}");
    relay.await_log(reason);
}

#[test]
fn a_client_whose_publish_was_left_unanswered_is_closed_behind_its_earlier_replies() {
    let (mock, relay, mut link) = Mock::linked(&[]);
    let [mut listener, mut client, mut committer, mut idle] = [(); 4].map(|()| relay.connect());
    listener.say("SUBSCRIBE a");
    link.gets("SUBSCRIBE a").reply(">subscribe a 1");
    client.say("PUBLISH a 1; PUBLISH a 2; PUBLISH a 3; PING");
    link.gets("PUBLISH a 1; PUBLISH a 2; PUBLISH a 3");
    committer.say("MULTI; PUBLISH a 4; PUBLISH a 5; EXEC");
    link.gets("MULTI; PUBLISH a 4; PUBLISH a 5; EXEC");
    link.reply(":1; >message a 1");
    drop(link);
    listener.hear("subscribe a 1; message a 1").expect_closed();
    client.hear("1").expect_closed();
    committer.hear("OK; QUEUED; QUEUED").expect_closed();
    assert_evicted(&relay, "upstream-lost", 2);

    idle.say("PUBLISH a 6");
    mock.greet("standalone").gets("PUBLISH a 6").reply(":0");
    idle.hear("0");
}

#[test]
fn requests_wait_for_the_link_to_return_though_their_clients_have_half_closed() {
    let (mock, relay, link) = Mock::linked(&[]);
    drop(link);
    wait_for(&relay, "upstream_state", "down");
    let mut client = relay.connect();
    client.say("HELLO 3; SUBSCRIBE a; PUBLISH b 1; MULTI; PUBLISH b 2; EXEC");
    client.stream().shutdown(Shutdown::Write).unwrap();
    // It takes several attempts, during which the cron runs.
    drop((mock.accept(), relay.connect()));
    let mut link = mock.greet("standalone");
    link.gets("SUBSCRIBE a").reply(">subscribe a 1");
    link.gets("PUBLISH b 1").reply(":0");
    link.gets("PUBLISH b 2").reply(":0");
    client
        .hear("server...; subscribe a 1; 0; OK; QUEUED; 0")
        .expect_closed();
}

#[test]
fn a_request_that_has_waited_its_time_costs_its_client_the_connection() {
    let silent = Mock::new();
    for port in [free_port(), silent.port] {
        let relay = relay_to(
            port,
            &["--upstream-timeout", "1", "--upstream-passthrough", "yes"],
        );
        let requests = [
            ("PING; PUBLISH a 1; PING", "PONG"),
            ("PING; SPUBLISH a 1", "PONG"),
            ("PING; SUBSCRIBE a", "PONG"),
            ("PING; PSUBSCRIBE a*", "PONG"),
            ("PING; PUBSUB NUMSUB a", "PONG"),
            ("PING; PUBSUB SHARDCHANNELS", "PONG"),
            ("MULTI; PUBSUB NUMSUB a; EXEC", "OK; QUEUED"),
            ("MULTI; PUBLISH a 1; EXEC", "OK; QUEUED"),
            ("MULTI; SUBSCRIBE a; EXEC", "OK; QUEUED"),
            ("PING; GET a; PING", "PONG"),
            ("PING; DBSIZE", "PONG"),
            ("PING; AUTH for-the-upstream", "PONG"),
            ("MULTI; INCR a; EXEC", "OK"),
        ];
        let began = Instant::now();
        let mut clients = requests.map(|_| relay.connect());
        for (client, (request, _)) in clients.iter_mut().zip(requests) {
            client.say(request);
        }
        for (client, (request, replies)) in clients.iter_mut().zip(requests) {
            assert_eq!(client.hear(replies).read_to_end().0, b"", "{request}");
            assert!(began.elapsed() >= Duration::from_secs(1), "{request}");
        }
        assert_evicted(&relay, "upstream-timeout", requests.len());
        relay
            .connect()
            .say("PING; INFO server")
            .hear("PONG; # Server...");
    }
}

#[test]
fn with_keep_a_subscribe_waits_for_as_long_as_its_client_does() {
    let relay = relay_to(
        free_port(),
        &["--upstream-timeout", "1", "--upstream-loss", "keep"],
    );
    let (mut patient, mut impatient) = (relay.connect(), relay.connect());
    patient.say("SUBSCRIBE a");
    impatient.say("SUBSCRIBE b");
    wait_for(&relay, "upstream_subscriptions_pending", "2");
    drop(impatient);
    wait_for(&relay, "upstream_subscriptions_pending", "1");
    assert!(
        relay
            .connect()
            .call("CLIENT LIST")
            .text()
            .contains("cmd=subscribe")
    );
}

#[test]
fn a_shutdown_ends_the_wait() {
    let mut relay = relay_to(free_port(), &["--upstream-passthrough", "yes"]);
    let mut clients =
        ["PING; PUBLISH a 1", "PING; GET a", "PING; PUBSUB NUMSUB a"].map(|requests| {
            let mut client = relay.connect();
            client.say(requests).hear("PONG");
            client
        });
    relay.signal("TERM");
    for client in &mut clients {
        client.expect_closed();
    }
    assert!(relay.exit_status().success());
}
