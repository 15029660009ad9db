//! `reuse-port`: several relays behind one port.
#![cfg(target_os = "linux")]

use super::*;
use crate::common::{free_port, refused_start};

/// Two relays on one port, each with a Unix socket called `own`.
fn two_relays(upstream: &Server) -> [Server; 2] {
    let url = format!("redis://127.0.0.1:{}", upstream.port);
    let flags = ["--upstream", &url, "--upstream-timeout", "60"];
    let flags = [&flags[..], &["--reuse-port", "yes", "--unixsocket", "own"]].concat();
    let first = Server::start(&flags);
    let mut second = Server::spawn(&[], &flags, first.port);
    assert!(second.becomes_ready(), "{}", second.log());
    [first, second]
}

#[test]
fn clients_of_one_port_are_spread_over_the_relays_and_hear_each_other() {
    let upstream = Server::start(&[]);
    let relays = two_relays(&upstream);
    let mut subscribers = Vec::from_iter((0..40).map(|_| relays[0].subscriber("SUBSCRIBE news")));
    for relay in &relays {
        assert!(relay.connect_unix("own").count("pubsub_clients") > 0);
    }
    relays[0].connect().call("PUBLISH news hello");
    for subscriber in &mut subscribers {
        subscriber.hear("message news hello");
    }
}

#[test]
fn a_relay_that_stops_answers_the_connections_in_its_queue() {
    let upstream = Server::start(&[]);
    let [mut stopping, staying] = two_relays(&upstream);
    stopping.signal("STOP");
    let mut clients = Vec::from_iter((0..400).map(|_| staying.connect()));
    for client in &mut clients {
        client.say("PING");
    }
    stopping.signal("TERM");
    stopping.signal("CONT");
    for client in &mut clients {
        client.hear("PONG");
    }
    assert!(stopping.exit_status().success());
    staying.connect().expect_quiet();
}

#[test]
fn the_port_of_the_metrics_is_not_shared() {
    let metrics = free_port().to_string();
    let upstream = format!("redis://127.0.0.1:{}", free_port());
    let flags = ["--upstream", &upstream, "--reuse-port", "yes"];
    let flags = [&flags[..], &["--metrics-port", &metrics]].concat();
    let _first = Server::start(&flags);
    assert!(refused_start(&[], &flags).contains("already in use"));
}

#[test]
fn a_server_without_an_upstream_refuses_to_share_its_port() {
    for flags in [
        &["--reuse-port", "yes"][..],
        &["--reuse-port", "yes", "--check-config"],
    ] {
        assert!(refused_start(&[], flags).contains("would not hear each other"));
    }
}
