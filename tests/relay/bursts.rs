//! The link is read first, and subscribers get its messages at their own pace.

use std::thread;
use std::time::Duration;

use crate::common::{eventually, message, request};
use crate::mock::Mock;
use crate::{Script, pair};

const LIMIT: [&str; 2] = ["--client-output-buffer-limit", "pubsub 2mb 0 0"];

#[test]
fn a_burst_of_many_times_the_limit_reaches_a_slower_reader_and_not_a_stalled_one() {
    const MESSAGES: usize = 1024;
    let (upstream, relay) = pair(&LIMIT);
    let mut stalled = relay.connect_narrow();
    stalled.join("SUBSCRIBE a");
    let mut reader = relay.subscriber("SUBSCRIBE a");
    let payload = "x".repeat(16 * 1024);
    let burst = request(&["PUBLISH", "a", &payload]).repeat(MESSAGES);
    let mut publisher = upstream.connect();
    thread::scope(|scope| {
        scope.spawn(|| _ = publisher.send(burst).expect(":1\r\n".repeat(MESSAGES)));
        for _ in 0..MESSAGES / 32 {
            reader.expect(message("a", &payload).repeat(32));
            thread::sleep(Duration::from_millis(10));
        }
    });
    let mut admin = relay.connect();
    admin.await_info("client_output_buffer_limit_disconnections", 1);
    assert_eq!(admin.info("upstream_losses"), "0");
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
