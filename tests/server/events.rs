//! `notify-pubsub-events`.

use std::net::Shutdown;

use crate::common::{Connection, Server, message, request};
use crate::publish_numbered;

const OCCUPIED: &str = "__pubsub__:occupied";
const VACATED: &str = "__pubsub__:vacated";

/// A server that announces, and a subscriber to both kinds of event.
fn watched(flags: &[&str]) -> (Server, Connection) {
    let server = Server::start(&[&["--notify-pubsub-events", "yes"], flags].concat());
    let watcher = server.subscriber(&format!("SUBSCRIBE {OCCUPIED} {VACATED}"));
    (server, watcher)
}

#[test]
fn only_the_first_and_the_last_direct_subscriber_raise_an_event() {
    let (server, mut watcher) = watched(&[]);
    let mut first = server.subscriber("SUBSCRIBE c c __pubsub__:mine");
    let mut second = server.subscriber("SUBSCRIBE c");
    first
        .join("PSUBSCRIBE p")
        .join("SSUBSCRIBE s")
        .join("UNSUBSCRIBE never")
        .call("RESET");
    watcher.expect(message(OCCUPIED, "c")).expect_quiet();
    second.join("UNSUBSCRIBE c");
    watcher.expect(message(VACATED, "c")).expect_quiet();
}

#[test]
fn every_way_of_leaving_vacates() {
    /// It is given the subscriber and an operator, and returns the subscriber unless it closes it.
    type Way = fn(Connection, &mut Connection) -> Option<Connection>;
    let by_command = [
        "UNSUBSCRIBE",
        "UNSUBSCRIBE c",
        "RESET",
        "QUIT",
        "*x",
        "POST",
        "AUTH none x",
    ];
    let by_operator = [
        "CLIENT KILL USER u",
        "ACL DELUSER u",
        "ACL SETUSER u resetchannels",
        "ACL LOAD",
    ];
    let otherwise: [Way; 6] = [
        |_, _| None,
        |subscriber, _| {
            subscriber.reset();
            None
        },
        |mut subscriber, _| {
            subscriber
                .stream()
                .shutdown(Shutdown::Write)
                .ok()
                .and(Some(subscriber))
        },
        |subscriber, admin| {
            flood(
                admin,
                "client-output-buffer-limit 'pubsub 256kb 0 0'",
                subscriber,
            )
        },
        |subscriber, admin| {
            flood(
                admin,
                "client-output-buffer-limit 'pubsub 0 256kb 0'",
                subscriber,
            )
        },
        |subscriber, admin| {
            flood(
                admin,
                "client-output-buffer-limit 'pubsub 0 0 0' maxmemory-clients 256kb",
                subscriber,
            )
        },
    ];
    fn flood(admin: &mut Connection, limit: &str, subscriber: Connection) -> Option<Connection> {
        publish_numbered(admin.ok(&format!("CONFIG SET {limit}")), "c", 0..100);
        Some(subscriber)
    }

    let flags = ["--aclfile", "users", "--notify-pubsub-events", "yes"];
    let server = Server::start_with_files(&[("users", b"user none on nopass\n")], &flags);
    let mut watcher = server.subscriber(&format!("SUBSCRIBE {OCCUPIED} {VACATED}"));
    let mut admin = server.connect();
    let mut check = |way: &dyn Fn(Connection, &mut Connection) -> Option<Connection>| {
        admin.ok("ACL SETUSER u on nopass +@all &c");
        let mut subscriber = server.connect_narrow();
        subscriber.call("HELLO 3 AUTH u x");
        subscriber.join("SUBSCRIBE c");
        let _still_open = way(subscriber, &mut admin);
        watcher
            .expect(message(OCCUPIED, "c"))
            .expect(message(VACATED, "c"))
            .expect_quiet();
    };
    for line in by_command {
        println!("{line}");
        check(&|mut subscriber, _| {
            subscriber.send(format!("{line}\r\n"));
            Some(subscriber)
        });
    }
    for line in by_operator {
        println!("{line}");
        check(&|subscriber, admin| {
            admin.call(line);
            Some(subscriber)
        });
    }
    for (number, way) in otherwise.iter().enumerate() {
        println!("way {number}");
        check(way);
    }
}

#[test]
fn events_come_in_order_and_never_inside_a_reply() {
    let (_server, mut watcher) = watched(&[]);
    let confirmation = |verb: &str, name, count| {
        format!(
            "*3\r\n${}\r\n{verb}\r\n$1\r\n{name}\r\n:{count}\r\n",
            verb.len()
        )
    };
    watcher.send("SUBSCRIBE a b\r\nUNSUBSCRIBE b a\r\n");
    watcher
        .expect(confirmation("subscribe", "a", 3))
        .expect(confirmation("subscribe", "b", 4));
    watcher
        .expect(message(OCCUPIED, "a"))
        .expect(message(OCCUPIED, "b"));
    watcher
        .expect(confirmation("unsubscribe", "b", 3))
        .expect(confirmation("unsubscribe", "a", 2));
    watcher
        .expect(message(VACATED, "b"))
        .expect(message(VACATED, "a"));

    let (server, _) = watched(&[]);
    let mut client = server.connect();
    client.call("HELLO 3");
    client
        .join("PSUBSCRIBE __pubsub__:*")
        .send("MULTI\r\nSUBSCRIBE a\r\nUNSUBSCRIBE a\r\nPING\r\n");
    let replies = client
        .expect("+OK\r\n")
        .expect("+QUEUED\r\n".repeat(3))
        .call("EXEC");
    assert_eq!(
        replies.to_string(),
        "[[subscribe a 2] [unsubscribe a 1] PONG]"
    );
    for event in [OCCUPIED, VACATED] {
        assert_eq!(
            client.read().texts(),
            ["pmessage", "__pubsub__:*", event, "a"]
        );
    }
}

#[test]
fn events_follow_all_the_confirmations_of_a_command() {
    let (_server, mut watcher) = watched(&[]);
    let names = Vec::from_iter((0..900).map(|number| number.to_string()));
    watcher.send(request(&[&["SUBSCRIBE".into()], &names[..]].concat()));
    names
        .iter()
        .for_each(|_| assert_eq!(watcher.read().list()[0].text(), "subscribe"));
    names
        .iter()
        .for_each(|name| _ = watcher.expect(message(OCCUPIED, name)));
}

#[test]
fn while_it_is_on_only_the_server_publishes_there() {
    let server = Server::start(&[]);
    let mut watcher = server.subscriber(&format!("SUBSCRIBE {OCCUPIED} {VACATED}"));
    let (mut admin, mut subscriber) = (server.connect(), server.subscriber("SUBSCRIBE early"));
    let publish = format!("PUBLISH {VACATED} forged");
    admin
        .check(&publish, ":1\r\n")
        .ok("CONFIG SET notify-pubsub-events yes");
    admin
        .refused(&publish, "Only the server")
        .refused("PUBLISH __pubsub__:x y", "Only the server");
    subscriber.join("UNSUBSCRIBE early");
    admin.ok("CONFIG SET notify-pubsub-events no");
    subscriber.join("SUBSCRIBE late");
    watcher
        .expect(message(VACATED, "forged"))
        .expect(message(VACATED, "early"))
        .expect_quiet();
}
