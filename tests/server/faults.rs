//! Crowds, giants and accidents: the others see nothing, and nothing is left behind.

use std::io::Write;
use std::net::Shutdown;

use crate::common::{Connection, Server, eventually, message, request};
use crate::{expect_numbered, publish_numbered};

const MANY: usize = 50_000;

fn join_many(subscriber: &mut Connection) {
    let names = (0..MANY).map(|number| number.to_string());
    subscriber.send(request(&Vec::from_iter(
        ["SUBSCRIBE".into()].into_iter().chain(names),
    )));
    subscriber.expect(confirmations("subscribe", |number| number + 1));
}

fn confirmations(verb: &str, count: fn(usize) -> usize) -> String {
    let confirmation = |number: usize| {
        let (name, count) = (number.to_string(), count(number));
        format!(
            "*3\r\n${}\r\n{verb}\r\n${}\r\n{name}\r\n:{count}\r\n",
            verb.len(),
            name.len()
        )
    };
    (0..MANY).map(confirmation).collect()
}

#[test]
fn stalled_subscribers_share_a_backlog_and_each_gets_all_of_it() {
    let server = Server::start(&[]);
    let mut crowd = Vec::from_iter((0..30).map(|_| server.slow_subscriber("s", "c").0));
    let mut publisher = server.connect();
    assert_eq!(publish_numbered(&mut publisher, "c", 0..40), 30 * 40);
    assert!(publisher.count("pubsub_backlog_bytes") > 5 * publisher.count("mem_clients_normal"));
    crowd
        .iter_mut()
        .for_each(|subscriber| expect_numbered(subscriber, "c", 0..40));
    assert_eq!(publisher.count("pubsub_backlog_bytes"), 0);
}

#[test]
fn a_giant_subscriber_leaves_in_order_without_being_cut_for_its_confirmations() {
    let server = Server::start(&[]);
    let (mut giant, mut admin) = (server.connect(), server.connect());
    join_many(&mut giant);
    assert_eq!(admin.count("pubsub_channels"), MANY);
    admin.ok("CONFIG SET client-output-buffer-limit 'pubsub 64kb 0 0'");
    giant.send("UNSUBSCRIBE\r\nPING\r\n");
    giant
        .expect(confirmations("unsubscribe", |number| MANY - 1 - number))
        .expect("+PONG\r\n");
    assert_eq!(admin.count("pubsub_channels"), 0);
}

#[test]
fn a_giant_subscriber_that_is_closed_counts_for_nothing_at_once() {
    let server = Server::start(&[]);
    let (mut giant, mut admin) = (server.connect(), server.connect());
    let id = giant.id();
    join_many(&mut giant);
    admin.check(
        &format!("CLIENT KILL ID {id}\r\nPUBLISH {} x", MANY - 1),
        ":1\r\n:0\r\n",
    );
    let mut heir = server.subscriber(&format!("SUBSCRIBE {}", MANY - 1));
    admin
        .await_info("pubsub_channels", 1)
        .check(&format!("PUBLISH {} x", MANY - 1), ":1\r\n");
    heir.expect(message((MANY - 1).to_string(), "x"));
}

#[test]
fn a_crowd_that_drops_at_once_leaves_nothing() {
    let server = Server::start(&[]);
    let (mut bystander, mut admin) = (server.subscriber("SUBSCRIBE 0"), server.connect());
    let shared = Vec::from_iter((0..30).map(|number| number.to_string())).join(" ");
    let mut crowd = Vec::from_iter((0..200).map(|own| {
        let mut subscriber = server.subscriber(&format!("SUBSCRIBE {shared} own{own}"));
        subscriber
            .join(&format!("PSUBSCRIBE own{own}.*"))
            .join(&format!("SSUBSCRIBE own{own}"));
        subscriber
    }));
    crowd.drain(..100).for_each(Connection::reset);
    drop(crowd);
    admin
        .await_info("connected_clients", 2)
        .await_info("pubsub_channels", 1);
    assert_eq!(
        ["pubsub_patterns", "pubsubshard_channels"].map(|name| admin.count(name)),
        [0, 0]
    );
    admin.check("PUBLISH 0 m", ":1\r\n");
    bystander.expect(message("0", "m"));
}

#[test]
fn resets_and_random_bytes_touch_nobody_else_and_leak_no_descriptor() {
    let server = Server::start(&[]);
    let (mut bystander, mut admin) = (server.subscriber("SUBSCRIBE c"), server.connect());
    admin.expect_quiet();
    #[cfg(target_os = "linux")]
    let descriptors = server.descriptors();
    let (publish, mut random) = (
        request(&["PUBLISH", "c", "half"]),
        fastrand::Rng::with_seed(1),
    );
    for length in 0..publish.len() {
        let mut publisher = server.connect();
        publisher.send(&publish[..length]);
        publisher.reset();

        let mut babbler = server.connect();
        let noise = Vec::from_iter((0..4096).map(|_| random.u8(..)));
        _ = babbler
            .stream()
            .write_all(&[&publish[..length.min(20)], &noise].concat());
        _ = babbler.stream().shutdown(Shutdown::Write);
        babbler.read_to_end();
    }
    let (reader, _) = server.slow_subscriber("s", "other");
    publish_numbered(&mut admin, "other", 0..50);
    reader.reset();
    admin.await_info("connected_clients", 2);
    bystander.expect_quiet();
    #[cfg(target_os = "linux")]
    crate::common::eventually("all are closed", || server.descriptors() == descriptors);
}

#[test]
fn a_stopped_server_goes_on_where_it_was() {
    let server = Server::start(&[]);
    let ((mut subscriber, _), mut publisher) = (server.slow_subscriber("s", "c"), server.connect());
    publish_numbered(&mut publisher, "c", 0..50);
    server.signal("STOP");
    let mut newcomer = server.connect();
    newcomer.send("PUBLISH c meanwhile\r\n");
    server.signal("CONT");
    newcomer.expect(":1\r\n");
    expect_numbered(&mut subscriber, "c", 0..50);
    subscriber.expect(message("c", "meanwhile"));
}

/// A host that has vanished cannot be had on loopback, but one that takes nothing is the same to
/// `TCP_USER_TIMEOUT`.
#[cfg(target_os = "linux")]
#[test]
fn a_peer_that_takes_nothing_for_twice_tcp_keepalive_is_dropped() {
    let server = Server::start(&["--tcp-keepalive", "1"]);
    let (_stalled, mut quiet) = (
        server.slow_subscriber("s", "c"),
        server.subscriber("SUBSCRIBE q"),
    );
    let mut publisher = server.connect();
    publish_numbered(&mut publisher, "c", 0..50);
    publisher.await_info("pubsub_clients", 1);
    quiet.expect_quiet();
}

#[cfg(target_os = "linux")]
#[test]
fn out_of_descriptors_it_warns_once_and_recovers_unprompted() {
    let server = Server::start(&[]);
    let mut admin = server.connect();
    admin.expect_quiet();
    let limit_to = |soft: usize| {
        let (pid, hard) = (
            server.process.id() as i32,
            rlimit::Resource::NOFILE.get_hard().unwrap(),
        );
        rlimit::prlimit(
            pid,
            rlimit::Resource::NOFILE,
            Some((soft as u64, hard)),
            None,
        )
        .unwrap();
    };
    limit_to(server.descriptors() + 2);
    let mut waiting = [(); 10].map(|()| server.connect());
    server.await_log("Can't accept connections");
    let turns = admin.count("eventloop_cycles");
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert!(admin.count("eventloop_cycles") - turns < 200, "it spins");
    assert_eq!(server.log().matches("Can't accept connections").count(), 1);
    limit_to(100);
    waiting
        .iter_mut()
        .for_each(|client| _ = client.expect_quiet());
}

#[test]
fn all_that_came_in_one_read_runs_though_its_client_has_gone() {
    let server = Server::start(&[]);
    let _audience = [(); 50].map(|()| server.subscriber("PSUBSCRIBE *"));
    // These take several turns, and the first replies are answered with a reset.
    server.connect().send("PUBLISH c m\nINFO\n".repeat(500));
    let mut admin = server.connect();
    eventually("every message is published", || {
        admin.count("pubsub_messages_published") == 500
    });
}
