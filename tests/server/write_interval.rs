//! `write-interval-ms`.

use crate::common::{Connection, Server, message, request};

/// A subscriber that has just been written to, and a publisher.
fn pair(server: &Server) -> (Connection, Connection) {
    let mut subscriber = server.subscriber("SUBSCRIBE news");
    let mut publisher = server.connect();
    publisher.check("PUBLISH news first", ":1\r\n");
    subscriber.expect(message("news", "first"));
    (subscriber, publisher)
}

#[test]
fn messages_of_one_interval_share_a_write() {
    let server = Server::start(&["--write-interval-ms", "1000"]);
    let (mut subscriber, mut publisher) = pair(&server);
    let before = publisher.count("total_writes_processed");
    for _ in 0..40 {
        publisher.check("PUBLISH news next", ":1\r\n");
    }
    subscriber.expect(message("news", "next").repeat(40));
    let to_subscriber = publisher.count("total_writes_processed") - before - 41;
    assert!(to_subscriber < 20, "{to_subscriber} writes");
}

#[test]
fn what_must_not_wait_takes_the_delayed_messages_with_it() {
    let server = Server::start(&["--write-interval-ms", "1000"]);
    let (mut subscriber, mut publisher) = pair(&server);
    publisher.check("PUBLISH news a", ":1\r\n");
    subscriber.send("PING\r\n").expect(message("news", "a"));
    subscriber.expect("*2\r\n$4\r\npong\r\n$0\r\n\r\n");

    let large = "x".repeat(33_000);
    publisher.check("PUBLISH news b", ":1\r\n");
    publisher
        .send(request(&["PUBLISH", "news", &large]))
        .expect(":1\r\n");
    assert_eq!(publisher.count("pubsub_backlog_bytes"), 0);
    subscriber.expect([message("news", "b"), message("news", large)].concat());

    publisher.check("PUBLISH news c", ":1\r\n");
    publisher.ok("CONFIG SET write-interval-ms 0");
    assert_eq!(publisher.count("pubsub_backlog_bytes"), 0);
    subscriber.expect(message("news", "c"));
}
