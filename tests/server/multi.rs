//! MULTI, EXEC and DISCARD.

use crate::common::{Server, message, request};

const QUEUED: &str = "+QUEUED\r\n";

#[test]
fn transactions_answer_as_in_redis() {
    let spoilt = "-EXECABORT Transaction discarded because of previous errors.";
    let cases: [(&str, &[&str]); 9] = [
        (
            "EXEC;DISCARD",
            &["-ERR EXEC without MULTI", "-ERR DISCARD without MULTI"],
        ),
        (
            "MULTI;MULTI;EXEC",
            &["OK", "-ERR MULTI calls can not be nested", "[]"],
        ),
        (
            "MULTI;PING;DISCARD;EXEC",
            &["OK", "QUEUED", "OK", "-ERR EXEC without MULTI"],
        ),
        ("MULTI;PING;RESET;PING", &["OK", "QUEUED", "RESET", "PONG"]),
        (
            "MULTI;GET;PING;EXEC",
            &["OK", "-ERR unknown command 'GET'", "QUEUED", spoilt],
        ),
        (
            "MULTI;SHUTDOWN;EXEC",
            &[
                "OK",
                "-ERR Command not allowed inside a transaction",
                spoilt,
            ],
        ),
        (
            "MULTI;SELECT 99;PING;EXEC",
            &[
                "OK",
                "QUEUED",
                "QUEUED",
                "[-ERR DB index is out of range PONG]",
            ],
        ),
        (
            "MULTI;SSUBSCRIBE s;EXEC",
            &[
                "OK",
                "QUEUED",
                "[-ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client]",
            ],
        ),
        (
            "MULTI;SUBSCRIBE x y;EXEC",
            &["OK", "QUEUED", "[[subscribe x 1]]", "[subscribe y 2]"],
        ),
    ];
    let server = Server::start(&[]);
    for (lines, replies) in cases {
        let mut client = server.connect();
        client.send(lines.replace(';', "\r\n") + "\r\n");
        replies
            .iter()
            .for_each(|reply| assert_eq!(client.read().to_string(), *reply, "{lines}"));
        client.expect_quiet();
    }
}

#[test]
fn nothing_is_published_before_exec_and_nothing_comes_in_between() {
    const COUNT: usize = 5000;
    let server = Server::start(&[]);
    let mut subscriber = server.subscriber("SUBSCRIBE c");
    let [mut client, mut deserter, mut rival] = [(); 3].map(|()| server.connect());
    deserter.ok("MULTI").check("PUBLISH c never", QUEUED);
    drop(deserter);
    client
        .ok("MULTI")
        .send("PUBLISH c mine\r\n".repeat(COUNT))
        .expect(QUEUED.repeat(COUNT));
    subscriber.expect_quiet();

    client.send("EXEC\r\n");
    subscriber.expect(message("c", "mine"));
    rival.check("PUBLISH c other", ":1\r\n");
    subscriber
        .expect(message("c", "mine").repeat(COUNT - 1))
        .expect(message("c", "other"));
    client.expect(format!("*{COUNT}\r\n{}", ":1\r\n".repeat(COUNT)));
}

#[test]
fn messages_to_oneself_follow_the_whole_array() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.call("HELLO 3");
    client
        .join("SUBSCRIBE c")
        .ok("MULTI")
        .check("PUBLISH c m", QUEUED)
        .check("PING", QUEUED);
    client.check(
        "EXEC",
        "*2\r\n:1\r\n+PONG\r\n>3\r\n$7\r\nmessage\r\n$1\r\nc\r\n$1\r\nm\r\n",
    );
}

#[test]
fn permissions_are_checked_again_at_exec() {
    let server = Server::start(&["--user", "u", "on", "nopass", "+@all", "&a", "&b"]);
    let mut client = server.connect();
    client
        .ok("AUTH u x")
        .ok("MULTI")
        .check("PUBLISH a x", QUEUED)
        .check("PUBLISH b x", QUEUED);
    server.connect().ok("ACL SETUSER u resetchannels &b");
    let replies = client.call("EXEC").to_string();
    assert!(replies.starts_with("[-NOPERM ACLs rules changed") && replies.ends_with(" 0]"));
}

/// Requests in RESP take the fast lane, both into the queue and out of it.
#[test]
fn a_batch_in_a_transaction_is_judged_message_by_message() {
    const COUNT: usize = 300;
    let server = Server::start(&["--user", "u", "on", "nopass", "+@all", "&a", "&b"]);
    let mut subscriber = server.subscriber("SUBSCRIBE a b");
    let channel_of = |n: usize| if n % 7 == 3 { "a" } else { "b" };
    let payload_of = |n: usize| n.to_string().repeat(n * 5);
    let publishes: Vec<u8> = (0..COUNT)
        .flat_map(|n| request(&["PUBLISH", channel_of(n), &payload_of(n)]))
        .collect();
    let mut client = server.connect();
    client
        .ok("AUTH u x")
        .ok("MULTI")
        .send(publishes)
        .expect(QUEUED.repeat(COUNT));
    subscriber.expect_quiet();

    server.connect().ok("ACL SETUSER u resetchannels &b");
    let replies = client.call("EXEC");
    assert_eq!(replies.list().len(), COUNT);
    for (n, reply) in replies.list().iter().enumerate() {
        if channel_of(n) == "b" {
            assert_eq!(reply.integer(), 1, "reply {n}");
            subscriber.expect(message("b", payload_of(n)));
        } else {
            assert!(reply.to_string().starts_with("-NOPERM"), "reply {n}");
        }
    }
    subscriber.expect_quiet();
}
