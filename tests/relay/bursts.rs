//! The link is read first, and subscribers get its messages at their own pace.
//!
//! How long the relay waits for a reader is tested on virtual time, in `src/sim/relay/bursts.rs`.

use std::thread;

use crate::Script;
use crate::common::{eventually, message, request};
use crate::mock::Mock;

const LIMIT: [&str; 2] = ["--client-output-buffer-limit", "pubsub 2mb 0 0"];

/// The relay takes it all off the link while nobody reads.
#[test]
fn a_burst_of_64_mib_is_read_at_once_and_reaches_a_late_reader() {
    const MESSAGES: usize = 4096;
    let (_mock, relay, mut link) = Mock::linked(&["--client-output-buffer-limit", "pubsub 0 0 0"]);
    let mut reader = relay.connect();
    reader.say("SUBSCRIBE a");
    link.gets("SUBSCRIBE a").reply(">subscribe a 1");
    reader.hear("subscribe a 1");
    let delivery = message("a", "x".repeat(16 * 1024));
    link.0
        .send([b">", &delivery[1..]].concat().repeat(MESSAGES));
    (0..MESSAGES).for_each(|_| _ = reader.expect(&delivery));
}

#[test]
fn the_read_buffer_keeps_to_its_limit_but_for_one_long_message() {
    let flags = ["--upstream-read-buffer-limit", "1mb"];
    let (_mock, relay, mut link) = Mock::linked(&[flags, LIMIT].concat());
    let mut stalled = relay.connect_narrow();
    stalled.say("SUBSCRIBE a");
    link.gets("SUBSCRIBE a").reply(">subscribe a 1");
    stalled.hear("subscribe a 1");
    let push = |length: usize| [b">", &message("a", "x".repeat(length))[1..]].concat();
    let mut admin = relay.connect();
    thread::scope(|scope| {
        scope.spawn(|| _ = link.0.send(push(1000).repeat(30_000)));
        eventually("all has come", || {
            assert!(admin.count("upstream_read_buffer_bytes") < 3 << 19);
            admin.count("upstream_messages_received") == 30_000
        });
    });
    link.0.send(push(5 << 20));
    admin.await_info("upstream_messages_received", 30_001);
}

#[test]
fn the_fan_out_waits_rather_than_pass_maxmemory_clients() {
    const MESSAGES: usize = 200;
    let (_mock, relay, mut link) = Mock::linked(&[
        "--maxmemory-clients",
        "512kb",
        "--upstream-max-patterns",
        "1",
    ]);
    let patterns = Vec::from_iter((0..100).map(|number| format!("[a{number}]*")));
    let mut first = relay.connect();
    first.say("PSUBSCRIBE *");
    link.gets("PSUBSCRIBE *").reply(">psubscribe * 1");
    first.hear("psubscribe * 1");
    let join = |pattern| {
        let mut reader = relay.connect();
        reader.say(&format!("PSUBSCRIBE {pattern}"));
        link.passes_fence();
        reader.hear("psubscribe ...");
        reader
    };
    let mut readers = Vec::from_iter(patterns.iter().map(join));

    // These are 40 KiB on the link and 4 MiB as deliveries. INFO comes right behind the first read.
    let mut admin = relay.connect();
    let push = [
        b">",
        &request(&["pmessage", "*", "a", &"x".repeat(150)])[1..],
    ]
    .concat();
    link.0.send(push.repeat(MESSAGES));
    eventually("all has come", || {
        assert!(admin.count("mem_clients_normal") < 600 << 10);
        admin.count("upstream_messages_received") == MESSAGES
    });
    for reader in &mut readers {
        (0..MESSAGES).for_each(|_| assert_eq!(reader.read().list()[2].text(), "a"));
    }
}
