//! What a relay holds under `memory-limit`.

use std::thread;

use crate::common::tls::Identity;
use crate::common::{Value, eventually, free_port, request};
use crate::pair;

const MIB: usize = 1 << 20;

#[test]
fn what_is_kept_for_the_upstream_counts_against_subscriptions() {
    for verb in ["SUBSCRIBE", "PSUBSCRIBE"] {
        let (_upstream, relay) = pair(&["--memory-limit", "64mb"]);
        let (mut admin, mut client) = (relay.connect(), relay.connect());
        assert_eq!(admin.count("memory_bound_upstream"), 64 * MIB / 13 * 12 / 8);
        let before = admin.count("used_memory");
        for round in 0.. {
            let names = (0..200).map(|n| format!("{round}:{n:.<200}"));
            client.send(request(&Vec::from_iter(
                [verb.into()].into_iter().chain(names),
            )));
            if let Value::Error(refusal) = client.read() {
                assert!(refusal.starts_with("OOM "), "{refusal}");
                break;
            }
            (1..200).for_each(|_| _ = client.read());
        }
        eventually(&format!("{verb} takes about its 15 MiB"), || {
            (8 * MIB..16 * MIB).contains(&(admin.count("used_memory") - before))
        });
    }
}

#[test]
fn the_bounds_of_a_relay_with_tls_leave_a_quarter_of_the_limit() {
    let upstream = format!("redis://127.0.0.1:{}", free_port());
    let relay = Identity::generate().serve(&["--memory-limit", "512mb", "--upstream", &upstream]);
    let mut admin = relay.connect_unix("socket");
    let bounds = ["clients", "subscriptions", "history", "tls", "upstream"];
    let bounds = bounds.map(|name| admin.count(&format!("memory_bound_{name}")));
    assert_eq!(bounds.map(|bytes| bytes / MIB), [90, 90, 22, 90, 45]);
    let no_evict = bounds[0] / 2;
    assert!(bounds.iter().sum::<usize>() + no_evict <= 384 * MIB);
    assert_eq!(admin.count("memory_bound_argument"), 16 * MIB);
}

#[test]
fn pipelines_that_wait_for_the_link_stay_in_their_sockets() {
    const COUNT: usize = 2000;
    let (upstream, relay) = pair(&["--memory-limit", "32mb", "--upstream-queue-limit", "16kb"]);
    let pipeline = request(&["PUBLISH", "c", &"x".repeat(64)]).repeat(COUNT);
    let mut clients = Vec::from_iter((0..100).map(|_| relay.connect()));
    let mut admin = relay.connect();
    upstream.connect().ok("CLIENT PAUSE 60000 WRITE");
    thread::scope(|scope| {
        for client in &mut clients {
            scope.spawn(|| _ = client.send(&pipeline).expect(":0\r\n".repeat(COUNT)));
        }
        eventually("input has piled up", || {
            admin.count("mem_clients_normal") > 2 * MIB
        });
        upstream.connect().ok("CLIENT UNPAUSE");
    });
    assert_eq!(admin.count("evicted_clients"), 0);
}
