//! What a client may make the server hold, and what it sees past each limit.

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use crate::common::{Connection, Server, eventually, message, request};
use crate::{PAYLOAD_BYTES, expect_numbered, numbered, publish_numbered};

const OUTPUT_CUTS: &str = "client_output_buffer_limit_disconnections";
const QUERY_CUTS: &str = "client_query_buffer_limit_disconnections";

fn with_pubsub_limit(limit: &str) -> Server {
    Server::start(&["--client-output-buffer-limit", &format!("pubsub {limit}")])
}

/// Sends what the server will take of `bytes`, and expects to be closed without a word.
fn expect_cut(client: &mut Connection, bytes: impl AsRef<[u8]>) {
    _ = client.stream().write_all(bytes.as_ref());
    client.expect_closed();
}

#[test]
fn the_hard_limit_cuts_each_slow_reader_at_its_full_backlog_and_others_lose_nothing() {
    const LIMIT: usize = 1 << 20;
    let server = with_pubsub_limit("1mb 0 0");
    let slow = ["first", "second"].map(|name| (name, server.slow_subscriber(name, "c")));
    let (mut healthy, mut publisher) = (server.subscriber("SUBSCRIBE c"), server.connect());
    for number in 0..200 {
        publish_numbered(&mut publisher, "c", number..number + 1);
        expect_numbered(&mut healthy, "c", number..number + 1);
    }
    assert_eq!(
        publisher.check("PUBLISH c x", ":1\r\n").count(OUTPUT_CUTS),
        2
    );

    let (log, frame) = (server.log(), message("c", numbered(0)).len());
    for (name, (mut subscriber, id)) in slow {
        let address = subscriber.stream().local_addr().unwrap();
        let who = format!("id={id} name={name} addr={address} backlog=");
        let [_, rest] = log.split(&who).collect::<Vec<_>>()[..] else {
            panic!("{who} in {log}")
        };
        let (backlog, rest) = rest.split_once(' ').unwrap();
        assert!(
            (LIMIT..LIMIT + frame).contains(&backlog.parse().unwrap()),
            "{backlog}"
        );
        assert!(rest.starts_with("limit=1048576 (hard-limit)\n"), "{rest}");
        let everything = Vec::from_iter((0..200).flat_map(|n| message("c", numbered(n))));
        assert!(everything.starts_with(&subscriber.read_to_end().0));
    }
}

#[test]
fn the_hard_limit_is_exact_and_at_least_16_kib() {
    for (setting, limit) in [("100000 0 0", 100_000), ("1 0 0", 16 * 1024)] {
        let server = with_pubsub_limit(setting);
        let (mut subscriber, mut publisher) = (server.subscriber("SUBSCRIBE c"), server.connect());
        let framing = message("c", numbered(0)).len() - PAYLOAD_BYTES;
        let too_long = "x".repeat(limit - framing);
        publisher
            .send(request(&["PUBLISH", "c", &too_long[1..]]))
            .expect(":1\r\n");
        subscriber.expect(message("c", &too_long[1..]));
        publisher
            .send(request(&["PUBLISH", "c", &too_long]))
            .expect(":1\r\n");
        subscriber.expect_closed();
    }
}

#[test]
fn the_soft_limit_runs_out_with_nothing_more_published() {
    let server = with_pubsub_limit("0 64kb 1");
    let (_subscriber, mut publisher) = (server.slow_subscriber("s", "c"), server.connect());
    let started = Instant::now();
    publish_numbered(&mut publisher, "c", 0..50);
    publisher.await_info(OUTPUT_CUTS, 1);
    assert!(started.elapsed() > Duration::from_secs(1));
    server.await_log("limit=65536 (soft-limit)");
}

#[test]
fn the_clock_of_the_soft_limit_starts_again_after_draining() {
    let server = with_pubsub_limit("0 64kb 600");
    let ((mut subscriber, _), mut publisher) = (server.slow_subscriber("s", "c"), server.connect());
    let slowest = |admin: &mut Connection, key| {
        admin
            .call("PUBSUB SLOW")
            .list()
            .first()
            .map_or(0, |slow| slow.get(key).integer() as u128)
    };
    publish_numbered(&mut publisher, "c", 0..50);
    eventually("it has been over for long", || {
        slowest(&mut publisher, "over-soft-limit-ms") > 300
    });
    expect_numbered(&mut subscriber, "c", 0..50);

    // The kernel's buffer has grown meanwhile.
    let drained = Instant::now();
    while slowest(&mut publisher, "backlog-bytes") < 1 << 20 {
        publish_numbered(&mut publisher, "c", 0..50);
    }
    assert!(slowest(&mut publisher, "over-soft-limit-ms") <= drained.elapsed().as_millis());
}

#[test]
fn a_stalled_monitor_meets_the_pubsub_limit() {
    let server = with_pubsub_limit("256kb 0 0");
    let (mut monitor, mut publisher) = (server.connect_narrow(), server.connect());
    monitor.ok("MONITOR");
    publish_numbered(&mut publisher, "c", 0..100);
    assert_eq!(publisher.count(OUTPUT_CUTS), 1);
}

#[test]
fn maxmemory_clients_cuts_the_largest_and_spares_healthy_and_no_evict_clients() {
    let server = Server::start(&["--maxmemory-clients", "4mb"]);
    let mut exempt = server.connect_narrow();
    exempt.ok("CLIENT NO-EVICT ON").join("SUBSCRIBE exempt");
    let [_large, (mut small, _)] =
        ["large", "small"].map(|name| server.slow_subscriber(name, name));
    let (mut healthy, mut publisher) = (server.subscriber("SUBSCRIBE healthy"), server.connect());
    publish_numbered(&mut publisher, "exempt", 0..400);
    publish_numbered(&mut publisher, "large", 0..200);
    assert_eq!(publisher.count("evicted_clients"), 0);
    for number in 0..120 {
        publish_numbered(&mut publisher, "small", number..number + 1);
        publish_numbered(&mut publisher, "healthy", number..number + 1);
        expect_numbered(&mut healthy, "healthy", number..number + 1);
    }
    let cuts = publisher
        .await_info("evicted_clients", 1)
        .call("PUBSUB EVICTIONS");
    let cut = ["name", "reason"].map(|key| cuts.list()[0].get(key).text());
    assert_eq!(cut, ["large", "maxmemory-clients"]);
    expect_numbered(&mut small, "small", 0..120);
    expect_numbered(&mut exempt, "exempt", 0..400);
}

#[test]
fn over_maxmemory_subscribing_is_refused_and_publishing_goes_on() {
    let server = Server::start(&[]);
    let (mut subscriber, mut client) = (server.subscriber("SUBSCRIBE c"), server.connect());
    client
        .ok("CONFIG SET maxmemory 1")
        .refused("SUBSCRIBE d", "OOM command not allowed");
    client.check("PUBLISH c m", ":1\r\n");
    subscriber.expect(message("c", "m"));
}

#[test]
fn a_client_that_does_not_read_is_not_read_from_until_it_does() {
    const COUNT: usize = 500;
    let server = Server::start(&["--client-reply-backlog", "1mb"]);
    let (mut client, mut admin) = (server.connect_narrow(), server.connect());
    let (id, mut writer) = (client.id(), client.stream().try_clone().unwrap());
    let requests = Vec::from_iter((0..COUNT).map(|n| request(&[&b"ECHO"[..], &numbered(n)])));
    let writing = thread::spawn(move || writer.write_all(&requests.concat()).unwrap());
    let mut backlog = || admin.client_field(id, "omem").parse::<usize>().unwrap();
    eventually("it is at the limit", || {
        backlog() > (1 << 20) - PAYLOAD_BYTES
    });
    for number in 0..COUNT {
        assert!(backlog() < (1 << 20) + 2 * PAYLOAD_BYTES);
        assert_eq!(client.read().text().as_bytes(), numbered(number));
    }
    writing.join().unwrap();
}

#[test]
fn a_32_mib_pipeline_may_be_written_whole_before_it_is_read() {
    let server = Server::start(&[]);
    let (mut client, word) = (server.connect(), "x".repeat(PAYLOAD_BYTES));
    client.send(request(&["ECHO", &word]).repeat(2048));
    (0..2048).for_each(|_| assert_eq!(client.read().text(), word));
}

#[test]
fn declared_sizes_reserve_nothing() {
    let server = Server::start(&[]);
    let mut admin = server.connect();
    let before = admin.count("used_memory");
    let _waiting = ["*2\r\n$4\r\nECHO\r\n$500000000\r\n", "*2000000000\r\n"].map(|start| {
        let mut client = server.connect();
        client.send(format!("PING\r\n{start}")).expect("+PONG\r\n");
        client
    });
    assert!(admin.count("used_memory") < before + (1 << 20));
}

#[test]
fn too_much_input_closes_a_client() {
    let server = Server::start(&["--client-query-buffer-limit", "1mb"]);
    let (mut admin, megabyte) = (server.connect(), "x".repeat(1_000_000));
    expect_cut(
        &mut server.connect(),
        request(&["ECHO", &megabyte.repeat(2)]),
    );
    expect_cut(&mut server.connect(), request(&[&megabyte; 40]));
    let (mut queueing, publish) = (server.connect(), request(&["PUBLISH", "c", &megabyte]));
    queueing.ok("MULTI").send(&publish).expect("+QUEUED\r\n");
    expect_cut(&mut queueing, publish);
    assert_eq!(admin.count(QUERY_CUTS), 3);

    admin
        .ok("CONFIG SET proto-max-bulk-len 1mb")
        .send("*1\r\n$1048577\r\n");
    admin
        .expect("-ERR Protocol error: invalid bulk length\r\n")
        .expect_closed();
}

#[test]
fn limits_are_tight_until_auth() {
    let server = Server::start(&["--requirepass", "pw"]);
    for (start, what) in [("*11\r\n", "multibulk"), ("*1\r\n$16385\r\n", "bulk")] {
        let error = format!("-ERR Protocol error: unauthenticated {what} length\r\n");
        server.connect().send(start).expect(error).expect_closed();
    }
    let mut client = server.connect();
    client.send(
        [
            b"AUTH pw\r\n",
            &request(&["PUBLISH", "c", &"x".repeat(20_000)])[..],
        ]
        .concat(),
    );
    client.expect("+OK\r\n:0\r\n");
    let mut deaf = server.connect_narrow();
    _ = deaf
        .stream()
        .write_all("PING\r\n".repeat(20_000).as_bytes());
    client.await_info(OUTPUT_CUTS, 1);
}

#[test]
fn a_huge_request_may_come_in_small_pieces() {
    let server = Server::start(&[]);
    let (mut client, payload) = (server.connect(), "0123456789abcdef".repeat(1 << 20));
    let numsub = request(&[&["PUBSUB", "NUMSUB"], &["c"; 200_000][..]].concat());
    for piece in [request(&["ECHO", &payload]), numsub].concat().chunks(997) {
        client.send(piece);
    }
    client.expect(format!("$16777216\r\n{payload}\r\n"));
    client.expect(format!(
        "*400000\r\n{}",
        "$1\r\nc\r\n:0\r\n".repeat(200_000)
    ));
}

#[test]
fn maxclients_refuses_newcomers_and_evicts_nobody() {
    let server = Server::start(&["--maxclients", "2"]);
    let (mut first, mut second) = (server.connect(), server.connect());
    second.expect_quiet();
    server
        .connect()
        .expect("-ERR max number of clients reached\r\n")
        .expect_closed();
    assert_eq!(
        first
            .ok("CONFIG SET maxclients 1")
            .count("rejected_connections"),
        1
    );
    second
        .ok("CONFIG SET maxclients 2")
        .ok("QUIT")
        .expect_closed();
    server.connect().expect_quiet();
}
