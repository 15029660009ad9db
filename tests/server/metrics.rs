//! `metrics-port`: the page, the probes, and the limits on HTTP clients.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::common::{PATIENCE, Server, eventually, free_port, message, refused_start, request};
use crate::{expect_numbered, publish_numbered};

const MANUAL: &str = include_str!("../../docs/monitoring.md");

/// A server, and its `metrics-port`.
fn start(flags: &[&str]) -> (Server, u16) {
    let mut http = 0;
    let server = Server::start_by(|port| {
        http = free_port();
        let http = http.to_string();
        Server::spawn(&[], &[flags, &["--metrics-port", &http]].concat(), port)
    });
    (server, http)
}

fn connect(port: u16) -> TcpStream {
    let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// The whole response, which has to end without a reset.
fn exchange(port: u16, request: &str) -> String {
    let mut socket = connect(port);
    socket.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response
}

fn status(port: u16, path: &str) -> u16 {
    let response = exchange(port, &format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n"));
    response[9..12].parse().unwrap()
}

/// The samples, by name and labels.
fn scrape(port: u16) -> BTreeMap<String, f64> {
    let response = exchange(port, "GET /metrics HTTP/1.1\r\n\r\n");
    let (head, page) = response.split_once("\r\n\r\n").unwrap();
    assert!(head.contains(&format!("Content-Length: {}\r\n", page.len())));
    let mut samples = BTreeMap::new();
    for line in page.lines().filter(|line| !line.starts_with('#')) {
        let (name, value) = line.rsplit_once(' ').unwrap();
        samples.insert(name.into(), value.parse().unwrap());
    }
    samples
}

#[track_caller]
fn expect_samples(port: u16, expected: &[(&str, u32)]) {
    let samples = scrape(port);
    for &(name, value) in expected {
        assert_eq!(
            samples[&format!("aecast_{name}")],
            f64::from(value),
            "{name}"
        );
    }
}

#[test]
fn every_kind_of_refusal_by_a_rule_is_counted() {
    let upstream = Server::start(&[]);
    let url = format!("redis://127.0.0.1:{}", upstream.port);
    let (relay, http) = start(&["--upstream", &url, "--upstream-passthrough", "yes"]);
    let mut client = relay.connect();
    client.ok("ACL SETUSER default resetkeys resetchannels -del");
    for request in ["DEL a", "GET a", "PUBLISH a b"] {
        client.refused(request, "NOPERM");
    }
    let samples = scrape(http);
    for reason in ["command", "key", "channel"] {
        let name = format!("aecast_acl_refusals_total{{reason=\"{reason}\"}}");
        assert_eq!(samples[&name], 1.0, "{name}");
    }
}

#[test]
fn the_page_counts_what_happened_and_names_nobody() {
    let (server, http) = start(&["--client-output-buffer-limit", "pubsub 1mb 0 0"]);
    let mut direct = server.subscriber("SUBSCRIBE private.a private.b");
    let _by_pattern = server.subscriber("PSUBSCRIBE private.*");
    let (mut cut, _) = server.slow_subscriber("private-name", "video");
    let mut publisher = server.connect();
    // In a pipeline, so that the batches are counted too.
    publisher.send(request(&["PUBLISH", "private.a", "hello"]).repeat(10));
    publisher.expect(":2\r\n".repeat(10));
    direct.expect(message("private.a", "hello"));
    publisher.check("PUBLISH void abc", ":0\r\n");
    publisher.refused("PUBLISH void", "wrong number");
    publisher.refused("AUTH private-user password", "WRONGPASS");
    expect_samples(
        http,
        &[
            ("messages_published_total", 11),
            ("messages_delivered_total", 20),
            ("messages_unheard_total", 1),
            ("published_bytes_total", 53),
            ("delivered_bytes_total", 100),
            ("publishes_refused_total", 1),
            ("logins_refused_total", 1),
            ("clients", 4),
            ("subscribers", 3),
            ("channels", 3),
            ("patterns", 1),
            ("subscriptions", 4),
        ],
    );

    publish_numbered(&mut publisher, "video", 0..20);
    assert!(scrape(http)["aecast_backlog_bytes"] > 100_000.0);
    publish_numbered(&mut publisher, "video", 20..200);
    cut.read_to_end();
    let cuts = [
        (r#"clients_cut_total{reason="hard-limit"}"#, 1),
        (r#"clients_cut_total{reason="soft-limit"}"#, 0),
    ];
    expect_samples(http, &cuts);
    let page = exchange(http, "GET /metrics HTTP/1.0\r\n\r\n");
    assert!(!page.contains("private") && !page.contains("upstream_"));

    publisher.ok("CONFIG RESETSTAT");
    expect_samples(http, &[("delivered_bytes_total", 0)]);
}

#[test]
fn the_longest_turn_is_no_shorter_than_a_long_command() {
    let (server, http) = start(&[]);
    let mut client = server.connect();
    client.send(format!("MULTI\r\n{}EXEC\r\n", "PING\r\n".repeat(10_000)));
    (0..10_002).for_each(|_| _ = client.read());
    let statistics = client.info("cmdstat_exec");
    let microseconds: f64 = statistics
        .split([',', '='])
        .nth(3)
        .unwrap()
        .parse()
        .unwrap();
    let seconds = scrape(http)["aecast_longest_turn_seconds"];
    let plausible = microseconds / 1e6..PATIENCE.as_secs_f64();
    assert!(
        microseconds > 0.0 && plausible.contains(&seconds),
        "{seconds}, {statistics}"
    );
}

#[test]
fn a_relay_has_the_metrics_of_the_manual_and_is_ready_while_its_link_is_up() {
    let upstream = Server::start(&[]);
    let url = format!("redis://127.0.0.1:{}", upstream.port);
    let (relay, http) = start(&["--upstream", &url, "--upstream-timeout", "2"]);
    eventually("the relay is ready", || status(http, "/readyz") == 200);
    expect_samples(http, &[("upstream_up", 1), ("upstream_losses_total", 0)]);

    let samples = scrape(http);
    let shown = BTreeSet::from_iter(samples.keys().filter_map(|name| name.split('{').next()));
    let rows = MANUAL.lines().filter(|line| line.starts_with("| `aecast_"));
    assert_eq!(
        shown,
        rows.filter_map(|row| row.split('`').nth(1)).collect()
    );

    drop(upstream);
    eventually("the relay is unready", || status(http, "/readyz") == 503);
    assert_eq!(status(http, "/healthz"), 200);
    relay.connect().send("PUBLISH a b\r\n").expect_closed();
    expect_samples(
        http,
        &[
            ("upstream_up", 0),
            ("upstream_losses_total", 1),
            ("upstream_clients_closed_total", 1),
        ],
    );
}

#[test]
fn a_draining_server_says_so_until_its_successor_takes_the_port() {
    let (mut old, http) = start(&["--shutdown-timeout", "60"]);
    let flags = ["--metrics-port", &http.to_string()];
    let log = refused_start(&[], &flags);
    assert!(
        log.contains(&format!(":{http}: Address already in use")),
        "{log}"
    );
    assert_eq!(status(http, "/readyz"), 200);

    let (mut subscriber, _) = old.slow_subscriber("slow", "news");
    publish_numbered(&mut old.connect(), "news", 0..100);
    old.signal("TERM");
    eventually("it is draining", || status(http, "/readyz") == 503);
    assert_eq!(status(http, "/healthz"), 200);

    let _successor = Server::start(&flags);
    assert_eq!(status(http, "/readyz"), 200);
    expect_numbered(&mut subscriber, "news", 0..100);
    drop(subscriber);
    assert!(old.exit_status().success());
    assert_eq!(status(http, "/readyz"), 200);
}

#[test]
fn a_bad_request_gets_its_status_and_no_reset() {
    let (_server, http) = start(&[]);
    let padding = "x".repeat(20_000);
    let cases = [
        (
            format!("GET /metrics HTTP/1.1\r\nA: {padding}\r\n\r\n"),
            "431",
        ),
        (format!("POST /metrics HTTP/1.1\r\n\r\n{padding}"), "405"),
        ("GET / HTTP/1.1\r\n\r\n".into(), "404"),
        ("*1\r\n$4\r\nPING\r\n".into(), "400"),
        ("GET /healthz HTTP/1.1\r\n\r\n".repeat(3), "200"),
    ];
    for (request, expected) in cases {
        let response = exchange(http, &request);
        assert_eq!(&response[9..12], expected, "{request:.40}");
        assert_eq!(response.matches("HTTP/1.1").count(), 1, "{request:.40}");
    }
    assert!(exchange(http, "HEAD /metrics HTTP/1.1\r\n\r\n").ends_with("\r\n\r\n"));
}

#[test]
fn silent_clients_make_way_and_are_closed() {
    let (server, http) = start(&["--maxclients", "1"]);
    let silent = Vec::from_iter((0..200).map(|_| connect(http)));
    let mut slow = connect(http);
    slow.write_all(b"GET /heal").unwrap();
    assert_eq!(status(http, "/healthz"), 200);
    #[cfg(target_os = "linux")]
    assert!(server.descriptors() < 64 + 32);
    server.connect().check("PING", "+PONG\r\n");

    slow.write_all(b"thz HTTP/1.1\r\n\r\n").unwrap();
    let mut status_line = [0; 15];
    slow.read_exact(&mut status_line).unwrap();
    assert_eq!(&status_line, b"HTTP/1.1 200 OK");
    for mut socket in silent {
        assert_eq!(socket.read_to_end(&mut Vec::new()).unwrap(), 0);
    }
}

#[test]
fn the_port_can_change_while_it_runs() {
    let (server, http) = start(&[]);
    let mut admin = server.connect();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for port in [taken.local_addr().unwrap().port(), server.port] {
        admin.refused(&format!("CONFIG SET metrics-port {port}"), "already in use");
        assert_eq!(status(http, "/healthz"), 200);
    }
    admin.ok("CONFIG SET metrics-port 0");
    let refusal = TcpStream::connect(("127.0.0.1", http)).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
    admin.ok(&format!("CONFIG SET metrics-port {http}"));
    assert_eq!(status(http, "/healthz"), 200);
}
