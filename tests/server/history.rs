//! `history`: the last message, and catching up after a reconnect.

use std::fs;
use std::io::{Read, Write};
use std::ops::Range;

use crate::common::tls::Identity;
use crate::common::{Connection, Kept, Server, message, refused_start, request};
use crate::{numbered, publish_numbered};

/// A server with one rule, and a client.
fn keeping(rule: &str, flags: &[&str]) -> (Server, Connection) {
    let server = Server::start(&[&["--history", rule], flags].concat());
    let client = server.connect();
    (server, client)
}

/// Publishes each number as a payload, in one pipeline.
fn publish_numbers(publisher: &mut Connection, channel: &str, numbers: Range<u64>) {
    let publish = |number: u64| request(&["PUBLISH", channel, &number.to_string()]);
    publisher.send(Vec::from_iter(numbers.clone().flat_map(publish)));
    numbers.for_each(|_| _ = publisher.read().integer());
}

/// The payloads that a new subscription to `__since__:ID:CHANNEL` gets, with spaces between.
fn since(server: &Server, id: &str, channel: &str) -> String {
    let mut reader = server.subscriber(&format!("SUBSCRIBE __since__:{id}:{channel}"));
    reader.send("PING\r\n");
    let frames = std::iter::repeat_with(|| reader.read());
    let messages = frames.take_while(|frame| frame.texts()[0] == "message");
    Vec::from_iter(messages.map(|frame| Kept::from(frame).payload)).join(" ")
}

/// The next messages are those of `publish_numbered`, with the IDs that a new channel gives them.
#[track_caller]
fn expect_kept<S: Read + Write>(reader: &mut Connection<S>, numbers: Range<usize>) {
    for number in numbers {
        let kept = Kept::from(reader.read());
        assert_eq!(kept.number, number as u64 + 1);
        assert!(kept.payload.as_bytes() == numbered(number));
    }
}

#[test]
fn by_default_the_names_are_ordinary_channels() {
    let server = Server::start(&[]);
    let mut publisher = server.connect();
    for name in ["__last__:c", "__since__:x:c", "__group__:g:c"] {
        let mut subscriber = server.subscriber(&format!("SUBSCRIBE {name}"));
        publisher
            .check("PUBLISH c real", ":0\r\n")
            .check(&format!("PUBLISH {name} m"), ":1\r\n");
        subscriber.expect(message(name, "m")).expect_quiet();
    }
    assert_eq!(publisher.count("history_memory"), 0);
}

#[test]
fn the_last_message_comes_first_and_then_the_live_ones() {
    let (server, mut publisher) = keeping("prices.* 10 600", &[]);
    let name = "__last__:prices.eur";
    let mut early = server.subscriber(&format!("SUBSCRIBE {name}"));
    early.expect_quiet();
    publish_numbers(&mut publisher, "prices.eur", 1..3);
    early.expect(message(name, "1"));

    let mut late = server.subscriber(&format!("SUBSCRIBE {name}"));
    publisher.check("PUBLISH prices.eur 3", ":2\r\n");
    for reader in [&mut early, &mut late] {
        reader
            .expect([message(name, "2"), message(name, "3")].concat())
            .join(&format!("SUBSCRIBE {name}"))
            .expect_quiet();
    }
}

#[test]
fn an_id_says_where_to_go_on() {
    let (server, mut publisher) = keeping("* 3 600", &[]);
    publish_numbers(&mut publisher, "a:b", 1..6);
    let mut reader = server.subscriber("SUBSCRIBE __since__:0:a:b");
    let Kept { epoch, number, .. } = reader.read().into();
    assert_eq!(number, 3);
    assert!(!epoch.contains([':', ' ']), "{epoch}");
    let cases = [
        ("0".into(), "3 4 5", "all that is kept"),
        (format!("{epoch}-3"), "4 5", "those after it"),
        (format!("{epoch}-5"), "", "it has seen the last"),
        (format!("{epoch}-1"), "3 4 5", "the second is gone"),
        (format!("{epoch}-{}", u64::MAX), "", "it is yet to come"),
        ("other-4".into(), "3 4 5", "another epoch"),
    ];
    for (id, expected, why) in cases {
        assert_eq!(since(&server, &id, "a:b"), expected, "{id}: {why}");
    }

    let (restarted, mut publisher) = keeping("* 3 600", &[]);
    publish_numbers(&mut publisher, "a:b", 6..8);
    assert_eq!(since(&restarted, &format!("{epoch}-1"), "a:b"), "6 7");
}

#[test]
fn a_bad_name_refuses_the_whole_command() {
    let (_server, mut client) = keeping("kept.* 10 600", &[]);
    let cases = [
        ("__last__:other", "no history rule"),
        ("__since__:0:other", "no history rule"),
        ("__since__:kept.a", "malformed ID"),
        ("__since__::kept.a", "malformed ID"),
        ("__since__:7:kept.a", "malformed ID"),
        ("__since__:e-x:kept.a", "malformed ID"),
        ("__since__:e--1:kept.a", "malformed ID"),
        ("__last__:__last__:kept.a", "cannot be combined"),
    ];
    for (name, reason) in cases {
        client.refused(&format!("SUBSCRIBE good {name}"), reason);
    }
    client.refused(r#"SUBSCRIBE "__last__:a\r\nb""#, r"'__last__:a\r\nb'");
    assert_eq!(client.count("pubsub_channels"), 0);
}

#[test]
fn publishing_to_a_name_is_refused_in_every_way() {
    let (server, mut publisher) = keeping("* 100 600", &["--queue-groups", "yes"]);
    let refusal = "-ERR __last__:, __since__: and __group__: names are for SUBSCRIBE: \
                   publish on the channel itself\r\n";
    let mut spy = server.subscriber("PSUBSCRIBE __*");
    for name in ["__last__:c", "__since__:0:c", "__since__:", "__group__:g:c"] {
        let good = request(&["PUBLISH", &"c".repeat(name.len()), "m"]);
        let bad = request(&["PUBLISH", name, "m"]);
        let pipeline = [&good[..], &good, &bad, &bad, &good].concat();
        let replies = format!(":0\r\n:0\r\n{refusal}{refusal}:0\r\n");
        publisher.send(&pipeline).expect(&replies);
        publisher
            .ok("MULTI")
            .send(&pipeline)
            .expect("+QUEUED\r\n".repeat(5))
            .check("EXEC", format!("*5\r\n{replies}"));
    }
    spy.expect_quiet();
    assert_eq!(publisher.count("history_messages"), 4 * 6);
}

#[test]
fn every_way_of_publishing_is_kept() {
    let (server, mut publisher) = keeping("* 1000 600", &[]);
    let listeners = ["SUBSCRIBE own both", "PSUBSCRIBE match* both"];
    let _listeners = listeners.map(|line| server.subscriber(line));
    for channel in ["unheard", "own", "matched", "both"] {
        publish_numbers(&mut publisher, channel, 0..100);
        publisher.ok("MULTI");
        for number in 100..200 {
            let publish = request(&["PUBLISH", channel, &number.to_string()]);
            publisher.send(publish).expect("+QUEUED\r\n");
        }
        assert_eq!(publisher.call("EXEC").list().len(), 100);
        publisher.check(&format!("SPUBLISH {channel} shard"), ":0\r\n");
        let mut reader = server.subscriber(&format!("SUBSCRIBE __since__:0:{channel}"));
        for number in 0..200 {
            let kept = Kept::from(reader.read());
            assert_eq!(
                (kept.number, kept.payload),
                (number + 1, number.to_string())
            );
        }
        reader.expect_quiet();
    }
}

#[test]
fn pipelined_subscriptions_each_get_their_last_message() {
    let (server, mut publisher) = keeping("* 1 600", &[]);
    let mut pipeline = Vec::new();
    for number in 0..100 {
        publish_numbers(&mut publisher, &format!("c{number}"), number..number + 1);
        pipeline.extend(request(&["SUBSCRIBE", &format!("__last__:c{number}")]));
    }
    let mut reader = server.connect();
    reader.send(pipeline);
    for number in 0..100 {
        let name = format!("__last__:c{number}");
        assert_eq!(reader.read().list()[1].text(), name);
        reader.expect(message(name, number.to_string()));
    }
}

#[test]
fn a_reader_that_keeps_reconnecting_gets_each_message_once() {
    const MESSAGES: u64 = 20_000;
    let (server, mut publisher) = keeping("c 20000 600", &[]);
    let publishing = std::thread::spawn(move || {
        for first in (0..MESSAGES).step_by(20) {
            publish_numbers(&mut publisher, "c", first..first + 20);
        }
    });
    let mut id = String::from("0");
    for first in (0..MESSAGES).step_by(333) {
        let mut reader = server.subscriber(&format!("SUBSCRIBE __since__:{id}:c"));
        for number in first..MESSAGES.min(first + 333) {
            let kept = Kept::from(reader.read());
            id = kept.id();
            assert_eq!(
                (kept.number, kept.payload),
                (number + 1, number.to_string())
            );
        }
        reader.reset();
    }
    publishing.join().unwrap();
}

#[test]
fn a_stalled_crowd_is_paced_and_not_cut() {
    let limits = [
        "--client-output-buffer-limit",
        "pubsub 128kb 64kb 0",
        "--maxmemory-clients",
        "4mb",
    ];
    let (server, mut publisher) = keeping("c 1000 600", &limits);
    publish_numbered(&mut publisher, "c", 0..100);
    let mut crowd = [(); 40].map(|()| server.slow_subscriber("slow", "__since__:0:c").0);
    assert_eq!(publish_numbered(&mut publisher, "c", 100..120), 20 * 40);
    assert_eq!(publisher.count("history_subscriptions_catching_up"), 40);
    for reader in &mut crowd[..2] {
        expect_kept(reader, 0..120);
    }
    assert_eq!(publish_numbered(&mut publisher, "c", 120..121), 40);
    expect_kept(&mut crowd[0], 120..121);
    assert_eq!(publisher.count("history_subscriptions_catching_up"), 38);
    assert_eq!(publisher.count("history_messages_missed"), 0);
}

#[test]
fn a_reader_that_history_overtakes_sees_the_gap() {
    let limit = ["--client-output-buffer-limit", "pubsub 128kb 0 0"];
    let (server, mut publisher) = keeping("c 50 600", &limit);
    publish_numbered(&mut publisher, "c", 0..50);
    let (mut reader, _) = server.slow_subscriber("slow", "__since__:0:c");
    publish_numbered(&mut publisher, "c", 50..200);
    let mut numbers = vec![0];
    while numbers.last() != Some(&200) {
        numbers.push(Kept::from(reader.read()).number);
    }
    assert!(numbers.is_sorted_by(|one, next| one < next), "{numbers:?}");
    let missed = publisher.count("history_messages_missed");
    assert!(missed > 0 && numbers[1..].len() + missed == 200);
}

#[test]
fn a_catch_up_passes_through_tls_and_a_write_interval() {
    let identity = Identity::generate();
    let server = identity.serve(&["--history", "c 1000 600", "--write-interval-ms", "20"]);
    let [mut publisher, mut reader] = [(); 2].map(|()| identity.client(server.connect()));
    publish_numbered(&mut publisher, "c", 0..200);
    reader.call("HELLO 3");
    reader.join("SUBSCRIBE __since__:0:c");
    publish_numbered(&mut publisher, "c", 200..210);
    expect_kept(&mut reader, 0..210);
}

#[test]
fn kept_messages_follow_the_reply_of_a_transaction() {
    let (_server, mut client) = keeping("c 10 600", &[]);
    client.call("HELLO 3");
    client
        .check("PUBLISH c old", ":0\r\n")
        .ok("MULTI")
        .send("SUBSCRIBE __last__:c\r\nPUBLISH c new\r\nEXEC\r\n")
        .expect("+QUEUED\r\n+QUEUED\r\n");
    assert_eq!(client.read().to_string(), "[[subscribe __last__:c 1] 1]");
    for payload in ["old", "new"] {
        client
            .expect(">")
            .expect(&message("__last__:c", payload)[1..]);
    }
    client.expect_quiet();
}

#[test]
fn a_shutdown_lets_a_catch_up_finish() {
    let (mut server, mut publisher) = keeping("c 1000 600", &["--shutdown-stall-timeout", "0"]);
    publish_numbered(&mut publisher, "c", 0..50);
    let (mut reader, _) = server.slow_subscriber("slow", "__since__:0:c");
    server.signal("TERM");
    expect_kept(&mut reader, 0..50);
    reader.expect_closed();
    assert!(server.exit_status().success());
}

#[test]
fn old_messages_go_and_an_idle_channel_is_forgotten() {
    let (server, mut publisher) = keeping("* 10 1", &[]);
    let mut reader = server.subscriber("SUBSCRIBE __since__:0:c");
    let mut next = |reader: &mut Connection| {
        publish_numbers(&mut publisher, "c", 0..1);
        publisher.await_info("history_memory", 0);
        Kept::from(reader.read())
    };
    let first = next(&mut reader);
    let second = next(&mut reader);
    assert_eq!((&second.epoch, second.number), (&first.epoch, 2));
    reader
        .join("UNSUBSCRIBE __since__:0:c")
        .join("SUBSCRIBE __since__:0:c");
    let third = next(&mut reader);
    assert!(third.epoch != first.epoch && third.number == 1);
}

#[test]
fn at_the_memory_limit_the_oldest_of_all_goes() {
    let (server, mut admin) = keeping("* 100 600", &["--history-memory", "100kb"]);
    for number in 0..20 {
        publish_numbered(&mut admin, &format!("c{}", number % 2), number..number + 1);
        assert!(admin.count("history_memory") <= 100 << 10);
    }
    let numbers = |channel| since(&server, "0", channel).replace('.', "");
    assert_eq!(admin.count("history_messages"), 6);
    assert_eq!(admin.count("history_messages_evicted"), 14);
    admin
        .ok("CONFIG SET history-memory 20kb")
        .await_info("history_messages", 1);
    assert_eq!([numbers("c0"), numbers("c1")], ["", "19"]);

    // What came before a message that cannot be kept is no longer the last.
    let too_large = request(&["PUBLISH", "c1", &"x".repeat(30_000)]);
    admin.send(too_large).read().integer();
    server.subscriber("SUBSCRIBE __last__:c1").expect_quiet();
}

#[test]
fn rules_add_up_change_live_and_are_rewritten() {
    let file = b"history a* 1 600\nhistory * 3 600\n";
    let server = Server::start_with_files(&[("conf", file)], &["conf"]);
    let mut admin = server.connect();
    let rules = admin.call("CONFIG GET history");
    assert_eq!(rules.texts(), ["history", "a* 1 600 * 3 600"]);
    for channel in ["a", "b", "c"] {
        publish_numbers(&mut admin, channel, 1..5);
    }
    let kept = |channel| since(&server, "0", channel);
    assert_eq!(["a", "b"].map(kept), ["4", "2 3 4"], "the first decides");

    for bad in ["a", "a 1", "a 0 1", "a 1 0", "a x 1", "a 1 1 b"] {
        admin.refused(&format!("CONFIG SET history '{bad}'"), "history");
    }
    admin.ok("CONFIG SET history 'a 2 600 b 2 600'");
    publish_numbers(&mut admin, "a", 5..6);
    assert_eq!(["a", "b"].map(kept), ["4 5", "3 4"]);
    admin.await_info("history_channels", 2).ok("CONFIG REWRITE");

    let file = fs::read(server.path("conf")).unwrap();
    let again = Server::start_with_files(&[("conf", &file)], &["conf"]);
    let rules = again.connect().call("CONFIG GET history");
    assert_eq!(rules.texts(), ["history", "a 2 600 b 2 600"]);
    assert!(refused_start(&[("conf", b"history a 1\n")], &["conf"]).contains("a glob"));
}

#[test]
fn those_whose_names_change_their_meaning_are_closed() {
    let server = Server::start(&[]);
    let mut admin = server.connect();
    let mut plain = server.subscriber("SUBSCRIBE c");
    for rules in ["'c 5 600'", "''"] {
        let mut misled = server.subscriber("SUBSCRIBE __last__:c");
        admin.ok(&format!("CONFIG SET history {rules}"));
        misled.expect_closed();
    }
    admin.check("PUBLISH __last__:c m", ":0\r\n");
    plain.expect_quiet();
}

#[test]
fn rules_of_access_are_judged_on_the_real_channel() {
    let (server, mut admin) = keeping("* 10 600", &["--queue-groups", "yes"]);
    let login = || {
        let mut client = server.connect();
        client.ok("AUTH u x");
        client
    };
    for prefix in ["__last__:", "__since__:0:", "__group__:g:"] {
        admin.ok("ACL SETUSER u reset on nopass +@all &open &__*");
        let mut reader = login();
        reader.refused(&format!("SUBSCRIBE {prefix}secret"), "NOPERM");
        let entry = admin.call("ACL LOG 1");
        assert_eq!(entry.list()[0].get("object").text(), "secret");
        let subscribe = format!("SUBSCRIBE {prefix}open");
        reader.join(&subscribe);
        admin.ok("ACL SETUSER u resetchannels &open");
        reader.expect_quiet();

        let mut queuer = login();
        queuer.ok("MULTI").check(&subscribe, "+QUEUED\r\n");
        admin.ok("ACL SETUSER u resetchannels &__*");
        reader.expect_closed();
        assert!(queuer.call("EXEC").to_string().contains("NOPERM"));
    }
}

#[test]
fn a_reader_is_a_subscriber_of_the_real_channel() {
    let (server, mut admin) = keeping("c 10 600", &["--notify-pubsub-events", "yes"]);
    let mut watcher = server.subscriber("PSUBSCRIBE __pubsub__:*");
    let mut event = || watcher.read().texts()[2..].join(" ");
    admin.check("PUBLISH c old", ":0\r\n");
    let last = server.subscriber("SUBSCRIBE __last__:c");
    assert_eq!(event(), "__pubsub__:occupied c");
    let others = server.subscriber("SUBSCRIBE c __since__:0:c");
    let answers = [
        ("PUBLISH c new", "3"),
        ("PUBSUB CHANNELS", "[c]"),
        ("PUBSUB CHANNELS __last__:*", "[__last__:c]"),
        ("PUBSUB NUMSUB c __last__:c", "[c 3 __last__:c 1]"),
        ("PUBSUB STATS c", "[subscribers 3 messages 1 bytes 3]"),
    ];
    for (question, expected) in answers {
        assert_eq!(admin.call(question).to_string(), expected);
    }
    let counts = [
        ("pubsub_channels", 1),
        ("pubsub_messages_delivered", 6),
        ("history_messages", 2),
        ("history_messages_replayed", 2),
        ("history_subscriptions", 2),
    ];
    for (field, expected) in counts {
        assert_eq!(admin.count(field), expected, "{field}");
    }

    drop(others);
    admin.await_info("history_subscriptions", 1);
    drop(last);
    assert_eq!(event(), "__pubsub__:vacated c");
    watcher.expect_quiet();
}

#[test]
fn a_dollar_starts_from_now() {
    let (server, mut publisher) = keeping("* 10 600", &[]);
    publish_numbers(&mut publisher, "c", 1..4);
    let mut early = server.subscriber("SUBSCRIBE __since__:$:c");
    publish_numbers(&mut publisher, "c", 4..5);
    assert_eq!(since(&server, "$", "c"), "");
    assert_eq!(Kept::from(early.read()).number, 4);
}

#[test]
fn a_glob_gives_the_last_of_each_channel_and_then_the_live_ones() {
    for index in ["yes", "no"] {
        let (server, mut publisher) = keeping("* 5 600", &["--pattern-index", index]);
        for channel in ["prices.eur", "prices.usd", "other"] {
            publish_numbers(&mut publisher, channel, 1..4);
        }
        let pattern = "__last__:prices.*";
        let frame = |channel, payload| request(&["pmessage", pattern, channel, payload]);
        let mut reader = server.subscriber(&format!("PSUBSCRIBE {pattern}"));
        reader.expect([frame("prices.eur", "3"), frame("prices.usd", "3")].concat());
        publisher
            .check("PUBLISH other 4", ":0\r\n")
            .check("PUBLISH prices.gbp 1", ":1\r\n");
        reader.expect(frame("prices.gbp", "1")).expect_quiet();
        publisher.ok("CONFIG SET history \"\"");
        reader.expect_closed();
        publisher.check("PUBLISH prices.gbp 2", ":0\r\n");
    }
}

#[test]
fn a_glob_goes_at_the_pace_of_its_reader_and_never_gives_a_stale_message() {
    let limit = ["--client-output-buffer-limit", "pubsub 1mb 0 0"];
    let (server, mut publisher) = keeping("* 1 600", &limit);
    for channel in 0..300 {
        publish_numbered(&mut publisher, &channel.to_string(), 0..1);
    }
    let mut reader = server.connect_narrow();
    reader.join("PSUBSCRIBE __last__:*");
    publisher.check("PUBLISH 299 newer", ":1\r\n");
    let mut last = std::collections::BTreeMap::new();
    for _ in 0..300 {
        let frame = reader.read();
        last.insert(frame.texts()[2].to_owned(), frame.texts()[3].to_owned());
    }
    reader.expect_quiet();
    assert_eq!((last.len(), &last["299"][..]), (300, "newer"));
    publisher.await_info("history_subscriptions_catching_up", 0);
}

#[test]
fn a_glob_is_judged_as_the_pattern_that_it_stands_for() {
    let (server, mut admin) = keeping("* 1 600", &["--queue-groups", "yes"]);
    admin
        .refused("PSUBSCRIBE a __since__:0:*", "is for SUBSCRIBE")
        .refused("PSUBSCRIBE __group__:g:*", "is for SUBSCRIBE")
        .refused("PSUBSCRIBE __last__:__last__:*", "cannot be combined")
        .ok("ACL SETUSER u on nopass +@all &prices.* &__last__:*");
    let mut reader = server.connect();
    reader
        .ok("AUTH u x")
        .refused("PSUBSCRIBE __last__:*", "NOPERM")
        .join("PSUBSCRIBE __last__:prices.*");
    admin.ok("ACL SETUSER u resetchannels &__last__:prices.*");
    reader.expect_closed();
}

#[test]
fn pubsub_history_shows_what_a_new_reader_would_get() {
    let (server, mut admin) = keeping("c 3 600", &[]);
    let nothing = "*8\r\n$8\r\nfirst-id\r\n$-1\r\n$7\r\nlast-id\r\n$-1\r\n\
                   $5\r\ncount\r\n:0\r\n$5\r\nbytes\r\n:0\r\n";
    admin.check("PUBSUB HISTORY c", nothing);
    publish_numbers(&mut admin, "c", 1..11);
    let epoch = Kept::from(server.subscriber("SUBSCRIBE __since__:0:c").read()).epoch;
    assert_eq!(
        admin.call("PUBSUB HISTORY c").to_string(),
        format!("[first-id {epoch}-8 last-id {epoch}-10 count 3 bytes 4]")
    );
    admin.check("PUBSUB HISTORY other", nothing);
}
