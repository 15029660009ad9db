//! Faults of Redis 8.8 that aecast does not copy.

use crate::common::{Server, eventually, request};
use crate::{expect_numbered, publish_numbered};

const WRONGPASS: &str = "-WRONGPASS invalid username-password pair or user is disabled.\r\n";

#[test]
fn a_protocol_error_is_reported_even_if_its_request_began_in_an_earlier_read() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client
        .send("PING\r\n*1\r\n")
        .expect("+PONG\r\n")
        .send("$x\r\n");
    client
        .expect("-ERR Protocol error: invalid bulk length\r\n")
        .expect_closed();
}

#[test]
fn a_failed_login_is_answered_behind_unsent_replies() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    for login in ["AUTH x y", "HELLO 3 AUTH x y"] {
        client.check(
            &format!("PING\r\n{login}\r\nPING"),
            format!("+PONG\r\n{WRONGPASS}+PONG\r\n"),
        );
        let replies = format!("+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n{WRONGPASS}+PONG\r\n");
        client.check(&format!("MULTI\r\n{login}\r\nPING\r\nEXEC"), replies);
    }
}

#[test]
fn a_nul_hides_no_line_end() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.check("ECHO a\0b", "$3\r\na\0b\r\n").send("*1\0\r\n");
    client
        .expect("-ERR Protocol error: invalid multibulk length\r\n")
        .expect_closed();
}

#[test]
fn a_silenced_connection_still_closes() {
    let server = Server::start(&[]);
    for mode in ["OFF", "SKIP"] {
        for last in ["QUIT", "*x"] {
            server
                .connect()
                .send(format!("CLIENT REPLY {mode}\r\n{last}\r\n"))
                .expect_closed();
        }
    }
}

#[test]
fn client_reply_never_leaves_the_array_of_exec_short() {
    let server = Server::start(&[]);
    let refusal = "-ERR CLIENT REPLY OFF and SKIP are not allowed inside a transaction\r\n";
    for (mode, reply) in [("OFF", refusal), ("SKIP", refusal), ("ON", "+OK\r\n")] {
        let replies = format!("+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n{reply}+PONG\r\n");
        let mut client = server.connect();
        client.check(
            &format!("MULTI\r\nCLIENT REPLY {mode}\r\nPING\r\nEXEC"),
            replies,
        );
        client.expect_quiet();
    }
}

#[test]
fn a_name_is_checked_past_a_nul() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    for start in [
        "CLIENT SETNAME",
        "CLIENT SETINFO LIB-NAME",
        "HELLO 2 SETNAME",
    ] {
        let words = Vec::from_iter(start.split(' ').chain(["a\0 b\n"]));
        let reply = client.send(request(&words)).read().to_string();
        assert!(
            reply.ends_with("cannot contain spaces, newlines or special characters."),
            "{reply}"
        );
    }
}

#[test]
fn a_subscriber_cannot_take_its_channels_to_another_user() {
    let server = Server::start(&[]);
    let mut admin = server.connect();
    admin.ok("ACL SETUSER narrow on nopass +@all &public");
    for login in ["AUTH narrow x", "HELLO 3 AUTH narrow x"] {
        let [mut allowed, mut refused] = ["public", "secret"].map(|channel| {
            let mut subscriber = server.connect();
            subscriber.call("HELLO 3");
            subscriber.join(&format!("SUBSCRIBE {channel}")).call(login);
            subscriber
        });
        admin.check("PUBLISH secret x", ":0\r\n");
        refused.expect_closed();
        allowed.expect_quiet();
    }
}

#[test]
fn a_client_that_has_quit_is_not_counted_while_its_backlog_drains() {
    let server = Server::start(&[]);
    let ((mut subscriber, id), mut publisher) =
        (server.slow_subscriber("s", "c"), server.connect());
    assert_eq!(publish_numbered(&mut publisher, "c", 0..100), 100);
    subscriber.send("QUIT\r\n");
    eventually("it has quit", || {
        publisher.client_field(id, "cmd") == "quit"
    });
    publisher.check("PUBLISH c late", ":0\r\n");
    expect_numbered(&mut subscriber, "c", 0..100);
    subscriber.expect("+OK\r\n").expect_closed();
}

#[test]
fn resetstat_clears_the_count_of_failed_logins() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    assert_eq!(
        client
            .check("AUTH x y", WRONGPASS)
            .count("acl_access_denied_auth"),
        1
    );
    assert_eq!(
        client
            .ok("CONFIG RESETSTAT")
            .count("acl_access_denied_auth"),
        0
    );
}
