//! Counts the allocations of an embedded server.
//!
//! The count is the whole process's, less this test's own thread. So there is one test only.

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use aecast::Embedded;
use common::{Connection, message, request};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);
thread_local!(static IS_COUNTED: Cell<bool> = const { Cell::new(true) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged. The default `realloc` calls `alloc`.
#[allow(unsafe_code, reason = "an allocator cannot be written without it")]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if IS_COUNTED.get() {
            ALLOCATIONS.fetch_add(1, Relaxed);
            BYTES.fetch_add(layout.size(), Relaxed);
        }
        // SAFETY: the caller's promises are those that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `pointer` came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The least that `counter` grows by in any of many runs of `work`. The cron allocates a little
/// ten times a second, and the first runs fill the pools, but some run has neither.
fn least_growth(counter: &AtomicUsize, mut work: impl FnMut()) -> usize {
    let mut growth = || {
        let before = counter.load(Relaxed);
        work();
        counter.load(Relaxed) - before
    };
    (0..50).map(|_| growth()).min().unwrap()
}

fn connect(server: &Embedded) -> Connection {
    Connection::tcp(TcpStream::connect(server.address()).unwrap())
}

/// The allocations for five batches of `pipeline` publishes to `audience` subscribers.
fn allocations_to_publish(join: &str, audience: usize, pipeline: usize, size: usize) -> usize {
    let server = Embedded::start_with(["--user", "u", "on", "nopass", "+publish", "&n*"]).unwrap();
    let (mut publisher, payload) = (connect(&server), "x".repeat(size));
    let mut subscribers = Vec::from_iter((0..audience).map(|_| connect(&server)));
    subscribers
        .iter_mut()
        .for_each(|subscriber| _ = subscriber.join(join));
    let (verb, deliveries) = match join.split_once(' ').unwrap() {
        ("SUBSCRIBE", _) => ("PUBLISH", vec![message("news", &payload)]),
        ("SSUBSCRIBE", _) => ("SPUBLISH", vec![request(&["smessage", "news", &payload])]),
        (_, patterns) => {
            let delivery = |pattern| request(&["pmessage", pattern, "news", &payload]);
            ("PUBLISH", patterns.split(' ').map(delivery).collect())
        }
    };
    if verb == "PUBLISH" {
        publisher.ok("AUTH u x");
    }
    let requests = request(&[verb, "news", &payload]).repeat(pipeline);
    let replies = format!(":{}\r\n", audience * deliveries.len()).repeat(pipeline);
    let messages = deliveries.concat().repeat(pipeline);
    least_growth(&ALLOCATIONS, || {
        for _ in 0..5 {
            publisher.send(&requests).expect(&replies);
            subscribers
                .iter_mut()
                .for_each(|subscriber| _ = subscriber.expect(&messages));
        }
    })
}

#[test]
fn the_steady_state_allocates_nothing_and_top_only_for_its_results() {
    IS_COUNTED.set(false);
    for case @ (join, audience, pipeline, size) in [
        ("SUBSCRIBE news", 0, 128, 64),
        ("SUBSCRIBE news", 1, 1, 64),
        ("SUBSCRIBE news", 1, 128, 64),
        ("SUBSCRIBE news", 20, 1, 64),
        ("SUBSCRIBE news", 20, 128, 64),
        ("SUBSCRIBE news", 3, 16, 4096),
        ("SSUBSCRIBE news", 3, 128, 64),
        ("PSUBSCRIBE n*", 1, 32, 64),
        ("PSUBSCRIBE n* *s *ew* ????", 3, 32, 64),
    ] {
        assert_eq!(
            allocations_to_publish(join, audience, pipeline, size),
            0,
            "{case:?}"
        );
    }

    let server = Embedded::start().unwrap();
    let (mut subscriber, mut client) = (connect(&server), connect(&server));
    let mut allocations = |line| least_growth(&ALLOCATIONS, || _ = client.call(line));
    assert_eq!(
        ["PING", "ECHO x", "PUBSUB NUMSUB x"].map(&mut allocations),
        [0; 3]
    );
    assert!(
        allocations("INFO") > 0,
        "the server's allocations are counted"
    );

    let names = Vec::from_iter((0..10_000).map(|number| number.to_string()));
    subscriber.join(&format!("SUBSCRIBE {}", names.join(" ")));
    let bytes = least_growth(&BYTES, || _ = client.call("PUBSUB TOP MESSAGES 10"));
    assert!(bytes < 2048, "TOP allocated {bytes} bytes");
}
