//! The extensions that tell who listens, what is busy and who is falling behind.

use crate::common::{Connection, Server, Value, message};
use crate::{expect_numbered, numbered, publish_numbered};

/// The values under `keys` in each map of a list.
fn columns(client: &mut Connection, line: &str, keys: &[&str]) -> Vec<String> {
    let row =
        |map: &Value| Vec::from_iter(keys.iter().map(|key| map.get(key).to_string())).join(" ");
    client.call(line).list().iter().map(row).collect()
}

#[test]
fn subscribers_are_listed_in_delivery_order() {
    let server = Server::start(&["--user", "u", "on", "nopass", "+@all", "&*"]);
    let [mut a, mut b, mut admin] = [(); 3].map(|()| server.connect());
    a.ok("CLIENT SETNAME a").join("PSUBSCRIBE n* other*");
    b.ok("CLIENT SETNAME b")
        .ok("AUTH u x")
        .join("PSUBSCRIBE *s")
        .join("SUBSCRIBE news");
    a.join("SUBSCRIBE news")
        .join("PSUBSCRIBE *s")
        .join("SSUBSCRIBE news");
    let mut list = |line| columns(&mut admin, line, &["name", "user", "pattern"]);
    let all = [
        "b u nil",
        "a default nil",
        "a default n*",
        "b u *s",
        "a default *s",
    ];
    assert_eq!(list("PUBSUB SUBSCRIBERS news"), all);
    assert_eq!(list("PUBSUB SUBSCRIBERS news limit 3"), all[..3]);
    assert_eq!(list("PUBSUB SUBSCRIBERS news LIMIT 0"), all[..0]);
    assert_eq!(list("PUBSUB SUBSCRIBERS nobody"), ["a default n*"]);
    assert_eq!(list("PUBSUB SHARDSUBSCRIBERS news"), ["a default nil"]);
}

#[test]
fn a_map_is_a_flat_array_in_resp2() {
    let server = Server::start(&[]);
    let mut subscriber = server.subscriber("SUBSCRIBE c");
    let address = subscriber.stream().local_addr().unwrap().to_string();
    let mut admin = server.connect();
    for (protocol, map, null) in [(2, "*12", "$-1"), (3, "%6", "_")] {
        admin.call(&format!("HELLO {protocol}"));
        let expected = format!(
            "*1\r\n{map}\r\n$2\r\nid\r\n:1\r\n$4\r\naddr\r\n${}\r\n{address}\r\n$4\r\nname\r\n$0\r\n\
             \r\n$4\r\nuser\r\n$7\r\ndefault\r\n$7\r\npattern\r\n{null}\r\n$13\r\nbacklog-bytes\r\n:0\r\n",
            address.len()
        );
        admin.check("PUBSUB SUBSCRIBERS c", expected);
    }
}

#[test]
fn a_clients_subscriptions_are_listed_in_the_order_it_made_them() {
    let server = Server::start(&[]);
    let (mut subscriber, mut admin) = (server.connect(), server.connect());
    let id = subscriber.id();
    subscriber
        .join("SUBSCRIBE z a m")
        .join("UNSUBSCRIBE z")
        .join("SUBSCRIBE z a");
    subscriber.join("PSUBSCRIBE q* p*");
    assert_eq!(
        admin
            .call(&format!("CLIENT SUBSCRIPTIONS {id}"))
            .to_string(),
        "[channels [a m z] patterns [q* p*] shard-channels []]"
    );
    let _other = server.subscriber("PSUBSCRIBE p*");
    assert_eq!(admin.call("PUBSUB PATTERNS").list().len(), 2);
    assert_eq!(admin.call("PUBSUB PATTERNS p?").texts(), ["p*"]);
}

#[test]
fn a_channels_counters_live_and_die_with_its_direct_subscribers() {
    let server = Server::start(&[]);
    let (mut subscriber, mut admin) = (server.connect(), server.connect());
    let _by_pattern = server.subscriber("PSUBSCRIBE *");
    let mut publish_and_look = || {
        admin.call("PUBLISH c four");
        admin.call("PUBSUB STATS c").to_string()
    };
    assert_eq!(publish_and_look(), "[subscribers 0 messages 0 bytes 0]");
    for _ in 0..2 {
        subscriber.join("SUBSCRIBE c");
        assert_eq!(publish_and_look(), "[subscribers 1 messages 1 bytes 4]");
        assert_eq!(publish_and_look(), "[subscribers 1 messages 2 bytes 8]");
        subscriber
            .expect(message("c", "four").repeat(2))
            .join("UNSUBSCRIBE c");
    }
}

#[test]
fn top_ranks_by_each_measure() {
    let server = Server::start(&[]);
    let _subscribers = [
        "SUBSCRIBE chatty bulky popular 1 2 3 4 5 6 7 8 9",
        "SUBSCRIBE popular",
    ]
    .map(|line| server.subscriber(line));
    let mut admin = server.connect();
    for line in [
        "chatty a",
        "chatty b",
        "chatty c",
        "bulky 12345",
        "bulky 67890",
        "unheard 0",
    ] {
        admin.call(&format!("PUBLISH {line}"));
    }
    let mut top = |line| {
        columns(
            &mut admin,
            line,
            &["channel", "subscribers", "messages", "bytes"],
        )
    };
    assert_eq!(
        top("PUBSUB TOP MESSAGES 2"),
        ["chatty 1 3 3", "bulky 1 2 10"]
    );
    assert_eq!(top("PUBSUB TOP bytes 2"), ["bulky 1 2 10", "chatty 1 3 3"]);
    assert_eq!(
        top("PUBSUB TOP SUBSCRIBERS 2"),
        ["popular 2 0 0", "1 1 0 0"]
    );
    assert_eq!(top("PUBSUB TOP BYTES").len(), 10);
    assert_eq!(top("PUBSUB TOP BYTES 9223372036854775807").len(), 12);
    assert_eq!(top("PUBSUB TOP BYTES 0").len(), 0);
}

#[test]
fn slow_ranks_backlogs_against_the_limit() {
    let server = Server::start(&["--client-output-buffer-limit", "pubsub 4mb 3mb 60"]);
    let [(mut less, _), (mut more, _)] =
        ["less", "more"].map(|name| server.slow_subscriber(name, name));
    let (_healthy, mut admin) = (server.subscriber("SUBSCRIBE healthy"), server.connect());
    publish_numbered(&mut admin, "less", 0..50);
    publish_numbered(&mut admin, "more", 0..150);
    let limits = ["name", "hard-limit-bytes", "soft-limit-bytes"];
    let rows = columns(&mut admin, "PUBSUB SLOW", &limits);
    assert_eq!(rows, ["more 4194304 3145728", "less 4194304 3145728"]);

    // In a transaction no write comes between them.
    admin.send("MULTI\r\nPUBSUB SLOW\r\nPUBSUB SUBSCRIBERS more\r\nINFO stats\r\n");
    let replies = admin
        .expect("+OK\r\n")
        .expect("+QUEUED\r\n".repeat(3))
        .call("EXEC");
    let [slow, subscribers, info] = replies.list() else {
        panic!("{replies}")
    };
    let backlog = |list: &Value, at: usize| list.list()[at].get("backlog-bytes").integer();
    assert!((2 << 20..150 * message("more", numbered(0)).len() as i64).contains(&backlog(slow, 0)));
    assert_eq!(backlog(subscribers, 0), backlog(slow, 0));
    assert_eq!(
        slow.list()[0].get("hard-limit-percent").integer(),
        (backlog(slow, 0) * 100) >> 22
    );
    let total = backlog(slow, 0) + backlog(slow, 1);
    assert!(
        info.text()
            .contains(&format!("pubsub_backlog_bytes:{total}\r\n"))
    );

    expect_numbered(&mut more, "more", 0..150);
    assert_eq!(columns(&mut admin, "PUBSUB SLOW 1", &["name"]), ["less"]);
    expect_numbered(&mut less, "less", 0..50);
    admin.check("PUBSUB SLOW", "*0\r\n");
}

#[test]
fn evictions_are_the_last_128_newest_first() {
    let server = Server::start(&["--client-output-buffer-limit", "pubsub 16kb 0 0"]);
    let mut admin = server.connect();
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    let (started, frame) = (now(), message("c", numbered(0)).len());
    for number in 0..130 {
        let _subscriber = server.slow_subscriber(&number.to_string(), "c");
        assert_eq!(publish_numbered(&mut admin, "c", 0..2), 1);
    }
    let keys = ["name", "reason", "backlog-bytes", "limit-bytes"];
    let expected = (2..130)
        .rev()
        .map(|number| format!("{number} hard-limit {frame} 16384"));
    assert_eq!(
        columns(&mut admin, "PUBSUB EVICTIONS", &keys),
        Vec::from_iter(expected)
    );
    let time = admin.call("PUBSUB EVICTIONS").list()[0]
        .get("time")
        .integer();
    assert!((started..=now() + 1).contains(&time));
}

#[test]
fn mistakes_get_a_clear_error() {
    let server = Server::start(&[]);
    let mut admin = server.connect();
    for (line, error) in [
        ("CLIENT SUBSCRIPTIONS 99", "No such client"),
        ("CLIENT SUBSCRIPTIONS me", "Invalid client ID"),
        ("PUBSUB SUBSCRIBERS c LIMIT", "only LIMIT and a count"),
        ("PUBSUB SUBSCRIBERS c COUNT 1", "only LIMIT and a count"),
        ("PUBSUB SHARDSUBSCRIBERS c LIMIT -1", "0 or more"),
        (
            "PUBSUB TOP LOUDEST",
            "choose MESSAGES, BYTES or SUBSCRIBERS",
        ),
        ("PUBSUB TOP BYTES x", "0 or more"),
        ("PUBSUB TOP BYTES 1 2", "wrong number of arguments"),
        ("PUBSUB SLOW 1 2", "wrong number of arguments"),
        ("PUBSUB PATTERNS a b", "wrong number of arguments"),
        ("PUBSUB STATS", "wrong number of arguments"),
    ] {
        admin.refused(line, error);
    }
}

#[test]
fn only_admin_rules_grant_the_extensions() {
    let lines = [
        "PUBSUB SUBSCRIBERS c",
        "PUBSUB SHARDSUBSCRIBERS c",
        "PUBSUB PATTERNS",
        "PUBSUB STATS c",
        "PUBSUB TOP BYTES",
        "PUBSUB SLOW",
        "PUBSUB EVICTIONS",
        "CLIENT SUBSCRIPTIONS 1",
    ];
    let server = Server::start(&[]);
    let mut admin = server.connect();
    for (rules, granted) in [
        ("+@pubsub +@connection", false),
        ("+@all -@admin", false),
        ("+@all -@dangerous", false),
        ("+@admin", true),
        ("+@dangerous", true),
    ] {
        admin.ok(&format!("ACL SETUSER u reset on nopass &* {rules}"));
        let mut client = server.connect();
        client.ok("AUTH u x");
        for line in lines {
            let reply = client.call(line).to_string();
            assert!(
                reply.starts_with(if granted { "[" } else { "-NOPERM" }),
                "{rules}: {line}"
            );
        }
    }
}
