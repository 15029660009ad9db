//! The link is read first, and subscribers get its messages at their own pace.

use std::io::Read;
use std::thread;
use std::time::Duration;

use crate::common::{Server, eventually, message, request};
use crate::mock::Mock;
use crate::{Script, pair};

const LIMIT: [&str; 2] = ["--client-output-buffer-limit", "pubsub 2mb 0 0"];

/// 8 MiB are published at once, for a subscriber that takes 50 MB a second.
fn read_a_burst_slowly(upstream: &Server, relay: &Server) {
    const MESSAGES: usize = 512;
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
}

#[test]
fn a_burst_of_many_times_the_limit_reaches_a_slower_reader_and_not_a_stalled_one() {
    let (upstream, relay) = pair(&LIMIT);
    let mut stalled = relay.connect_narrow();
    stalled.join("SUBSCRIBE a");
    read_a_burst_slowly(&upstream, &relay);
    let mut admin = relay.connect();
    admin.await_info("client_output_buffer_limit_disconnections", 1);
    assert_eq!(admin.info("upstream_losses"), "0");
}

/// To wait for these readers would keep the other channel waiting for five seconds.
#[test]
fn readers_that_stay_behind_are_cut_so_that_other_channels_go_on() {
    const MESSAGES: usize = 2048;
    const READERS: usize = 3;
    let shared_limit = ["--maxmemory-clients", "2mb"];
    for flags in [LIMIT, shared_limit] {
        let (upstream, relay) = pair(&flags);
        let mut bystander = relay.subscriber("SUBSCRIBE b");
        let payload = "x".repeat(16 * 1024);
        let mut publisher = upstream.connect();
        thread::scope(|scope| {
            for _ in 0..READERS {
                let mut reader = relay.subscriber("SUBSCRIBE a");
                scope.spawn(move || {
                    // At 6 MiB a second, which is brisk enough to be waited for.
                    let mut buffer = vec![0; 64 * 1024];
                    while reader.stream().read_exact(&mut buffer).is_ok() {
                        thread::sleep(Duration::from_millis(10));
                    }
                });
            }
            publisher.send(request(&["PUBLISH", "a", &payload]).repeat(MESSAGES));
            publisher.send("PUBLISH b last\r\n");
            bystander.expect(message("b", "last"));
            let mut admin = relay.connect();
            let cut = admin.count("client_output_buffer_limit_disconnections");
            assert_eq!(cut + admin.count("evicted_clients"), READERS);
            assert_eq!(admin.info("upstream_losses"), "0");
        });
    }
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

#[test]
fn a_slower_reader_is_waited_for_under_maxmemory_clients_too() {
    let flags = [
        "--maxmemory-clients",
        "2mb",
        "--client-output-buffer-limit",
        "pubsub 0 0 0",
    ];
    let (upstream, relay) = pair(&flags);
    read_a_burst_slowly(&upstream, &relay);
    assert_eq!(relay.connect().count("evicted_clients"), 0);
}
