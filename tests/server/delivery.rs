//! Who gets a message, and in what order.

use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crate::common::{Connection, Server, eventually, message, request};

#[test]
fn the_channel_comes_first_and_then_patterns_in_subscription_order() {
    let patterns = ["*t", "news.*", "*", "*ws.i*", "news.[ie]t", "n?ws.it"];
    for index in ["yes", "no"] {
        let server = Server::start(&["--pattern-index", index]);
        let mut subscriber =
            server.subscriber(&format!("PSUBSCRIBE {} other*", patterns.join(" ")));
        subscriber
            .join("SUBSCRIBE news.it")
            .join("PUNSUBSCRIBE *t")
            .join("PSUBSCRIBE *t news.*");
        server.connect().check("PUBLISH news.it hello", ":7\r\n");
        subscriber.expect("*3\r\n$7\r\nmessage\r\n$7\r\nnews.it\r\n$5\r\nhello\r\n");
        for pattern in patterns[1..].iter().chain(&["*t"]) {
            subscriber.expect(request(&["pmessage", pattern, "news.it", "hello"]));
        }
        subscriber.expect_quiet();
    }
}

#[test]
fn each_subscriber_gets_a_message_in_its_own_protocol() {
    let server = Server::start(&[]);
    let mut subscribers = ["2", "3", "2", "3"].map(|protocol| {
        let mut subscriber = server.connect();
        subscriber.call(&format!("HELLO {protocol}"));
        subscriber
            .join("SUBSCRIBE c")
            .join("PSUBSCRIBE ?")
            .join("SSUBSCRIBE c");
        (subscriber, if protocol == "2" { '*' } else { '>' })
    });
    server
        .connect()
        .check("PUBLISH c 1", ":8\r\n")
        .check("SPUBLISH c 2", ":4\r\n");
    for (subscriber, kind) in &mut subscribers {
        subscriber.expect(format!(
            "{kind}3\r\n$7\r\nmessage\r\n$1\r\nc\r\n$1\r\n1\r\n"
        ));
        subscriber.expect(format!(
            "{kind}4\r\n$8\r\npmessage\r\n$1\r\n?\r\n$1\r\nc\r\n$1\r\n1\r\n"
        ));
        subscriber.expect(format!(
            "{kind}3\r\n$8\r\nsmessage\r\n$1\r\nc\r\n$1\r\n2\r\n"
        ));
        subscriber.expect_quiet();
    }
}

#[test]
fn pubsub_counts_each_namespace_apart() {
    let server = Server::start(&[]);
    let mut subscribers = [
        server.subscriber("SUBSCRIBE a b"),
        server.subscriber("SUBSCRIBE a"),
    ];
    for subscriber in &mut subscribers {
        subscriber.join("PSUBSCRIBE *").join("SSUBSCRIBE s");
    }
    let mut client = server.connect();
    client.ok("SELECT 3");
    for (line, expected) in [
        ("PUBSUB NUMSUB b a s a", "[b 1 a 2 s 0 a 2]"),
        ("PUBSUB SHARDNUMSUB s a", "[s 2 a 0]"),
        ("PUBSUB CHANNELS [^a]", "[b]"),
        ("PUBSUB SHARDCHANNELS", "[s]"),
        ("PUBSUB NUMPAT", "1"),
        ("PUBLISH a x", "4"),
        ("PUBLISH s x", "2"),
        ("PUBLISH '' x", "0"),
        ("SPUBLISH a x", "0"),
    ] {
        assert_eq!(client.call(line).to_string(), expected, "{line}");
    }
}

const PUBLISHERS: usize = 3;
const BATCH: usize = 50;

/// Reads `count` messages of the form `publisher number padding`. Each publisher's numbers must
/// go on without a gap from `next`, where that is known.
fn read_in_sequence(subscriber: &mut Connection, next: &mut [Option<usize>], count: usize) {
    for _ in 0..count {
        let frame = subscriber.read();
        let mut words = frame.list().last().unwrap().text().split(' ');
        let mut number = || words.next().unwrap().parse::<usize>().unwrap();
        let (publisher, number) = (number(), number());
        assert_eq!(
            next[publisher].unwrap_or(number),
            number,
            "from publisher {publisher}"
        );
        next[publisher] = Some(number + 1);
    }
}

/// Publishes on four channels in turn until `done`, and returns how many messages that was.
fn publish_until(done: &AtomicBool, mut connection: Connection, publisher: usize) -> usize {
    let mut sent = 0;
    while !done.load(Relaxed) {
        let publish = |number: usize| {
            let payload = format!("{publisher} {number} {}", "x".repeat(number * 37 % 300));
            request(&["PUBLISH", &format!("c{}", number % 4), &payload])
        };
        connection.send(Vec::from_iter((sent..sent + BATCH).map(publish)).concat());
        (0..BATCH).for_each(|_| _ = connection.read().integer());
        sent += BATCH;
    }
    sent
}

#[test]
fn nothing_is_lost_repeated_or_reordered_while_others_come_and_go() {
    let server = Server::start(&["--client-output-buffer-limit", "pubsub 0 0 0"]);
    let ways = [
        "SUBSCRIBE c0 c1 c2 c3",
        "PSUBSCRIBE c*",
        "PSUBSCRIBE *[01] *[23]",
    ];
    let mut steady = Vec::from_iter((0..12).map(|at| {
        let mut subscriber = if at < 3 {
            server.connect_narrow()
        } else {
            server.connect()
        };
        subscriber.call(&format!("HELLO {}", 2 + at % 2));
        subscriber.join(ways[at % 3]);
        subscriber
    }));
    let done = &AtomicBool::new(false);
    let sent = thread::scope(|scope| {
        let publishers = [0, 1, 2].map(|publisher| {
            let connection = server.connect();
            scope.spawn(move || publish_until(done, connection, publisher))
        });
        let churn = scope.spawn(|| {
            for round in 0..45 {
                let mut visitor = server.subscriber(ways[round % 2]);
                read_in_sequence(&mut visitor, &mut [None; PUBLISHERS], 60);
                match round % 3 {
                    0 => visitor.reset(),
                    1 => {
                        _ = visitor
                            .send("UNSUBSCRIBE\r\nPUNSUBSCRIBE\r\nQUIT\r\n")
                            .read_to_end()
                    }
                    _ => drop(visitor),
                }
            }
        });
        let churned = churn.join();
        done.store(true, Relaxed);
        churned.unwrap();
        publishers.map(|publisher| publisher.join().unwrap())
    });
    for subscriber in &mut steady {
        let mut next = [Some(0); PUBLISHERS];
        read_in_sequence(subscriber, &mut next, sent.iter().sum());
        assert_eq!(next, sent.map(Some));
        subscriber.expect_quiet();
    }
}

#[test]
fn a_client_that_pipelines_flat_out_starves_nobody() {
    let server = Server::start(&[]);
    let mut flooder = server.connect();
    let mut subscriber = server.subscriber("SUBSCRIBE c");
    let mut flood = || _ = flooder.send("CLIENT REPLY OFF\r\nPUBLISH nobody x\r\n".repeat(2000));
    flood();
    thread::scope(|scope| {
        let bystander = scope.spawn(|| {
            for _ in 0..20 {
                server.connect().check("PUBLISH c hi", ":1\r\n");
                subscriber.expect(message("c", "hi"));
            }
        });
        while !bystander.is_finished() {
            flood();
        }
    });
}

#[test]
fn busy_polling_serves_a_lone_sender_and_those_who_interrupt_it() {
    let server = Server::start(&["--busy-poll-us", "1000000"]);
    let (mut subscriber, mut publisher) = (server.subscriber("SUBSCRIBE c"), server.connect());
    for number in 0..200 {
        publisher.check(&format!("PUBLISH c {number}"), ":1\r\n");
        subscriber.expect(message("c", number.to_string()));
        if number % 10 == 0 {
            subscriber.expect_quiet();
        }
    }
    publisher
        .send("PUBLISH c last\r\n")
        .stream()
        .shutdown(Shutdown::Write)
        .unwrap();
    publisher.expect(":1\r\n").expect_closed();
    subscriber.expect(message("c", "last")).expect_quiet();
}

#[test]
fn busy_polling_lasts_only_as_long_as_it_is_set_to() {
    let server = Server::start(&["--busy-poll-us", "1000000"]);
    let mut client = server.connect();
    let turns_while_quiet = |client: &mut Connection| {
        let before = client.count("eventloop_cycles");
        thread::sleep(Duration::from_millis(50));
        client.count("eventloop_cycles") - before
    };
    eventually("the loop spins", || turns_while_quiet(&mut client) > 500);
    client.ok("CONFIG SET busy-poll-us 5");
    eventually("the loop sleeps", || turns_while_quiet(&mut client) < 50);
}
