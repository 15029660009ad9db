//! `memory-limit`: the bounds that follow from it, and loads that would exhaust a small server.

use std::io::Write;
use std::thread;

use crate::common::{Connection, Server, message, request};
use crate::{expect_numbered, publish_numbered};

const MIB: usize = 1 << 20;
const BOUNDS: [&str; 6] = [
    "clients",
    "subscriptions",
    "argument",
    "input",
    "replies",
    "history",
];

fn bounds_in_mib(admin: &mut Connection) -> [usize; 6] {
    BOUNDS.map(|name| admin.count(&format!("memory_bound_{name}")) / MIB)
}

/// A server with no settings, which the kernel refuses more than 128 MiB.
#[cfg(target_os = "linux")]
fn small_server() -> Server {
    Server::start_by(|port| {
        let mut shell = std::process::Command::new("sh");
        let script = r#"ulimit -v 131072 && exec "$0" "$@""#;
        shell.args(["-c", script, env!("CARGO_BIN_EXE_aecast-server")]);
        Server::spawn_through(shell, &[], &[], port)
    })
}

/// Elsewhere the kernel does not hold a process to such a limit.
#[cfg(not(target_os = "linux"))]
fn small_server() -> Server {
    Server::start(&["--memory-limit", "128mb"])
}

/// Runs `load` on a small server, whose well-behaved subscriber must be served all along.
fn survives(load: impl FnOnce(&Server) + Send) {
    let server = small_server();
    let (mut subscriber, mut publisher) = (server.subscriber("SUBSCRIBE c"), server.connect());
    thread::scope(|scope| {
        let loading = scope.spawn(|| load(&server));
        for number in 0.. {
            let is_last = loading.is_finished();
            publish_numbered(&mut publisher, "c", number..number + 1);
            expect_numbered(&mut subscriber, "c", number..number + 1);
            if is_last {
                break;
            }
            thread::sleep(std::time::Duration::from_millis(5));
        }
    });
}

/// Has `count` clients do `work` at the same time.
fn crowd(server: &Server, count: usize, work: impl Fn(&mut Connection) + Sync) {
    let mut clients = Vec::from_iter((0..count).map(|_| server.connect()));
    thread::scope(|scope| {
        for client in &mut clients {
            scope.spawn(|| work(client));
        }
    });
}

fn subscribe_to_many(verb: &str, prefix: &str, count: usize, width: usize) -> Vec<u8> {
    let names = (0..count).map(|n| format!("{prefix}{n:.<width$}"));
    request(&Vec::from_iter([verb.to_string()].into_iter().chain(names)))
}

#[test]
fn bounds_that_are_not_set_follow_from_the_limit() {
    let cases = [
        ("512mb", [128, 128, 16, 32, 32, 32]),
        ("64gb", [16384, 16384, 512, 1024, 128, 64]),
        ("0", [0, 0, 512, 1024, 128, 64]),
        (
            "512mb --maxmemory-clients 0 --history-memory 1gb",
            [0, 128, 16, 32, 32, 1024],
        ),
        ("512mb --maxmemory 100mb", [128, 100, 16, 32, 32, 32]),
        (
            "512mb --maxmemory 100mb --maxmemory-clients 50%",
            [50, 100, 16, 32, 32, 32],
        ),
        ("512mb --maxmemory-clients 50%", [128, 128, 16, 32, 32, 32]),
        (
            "512mb --proto-max-bulk-len 40mb",
            [128, 128, 40, 80, 32, 32],
        ),
    ];
    for (flags, expected) in cases {
        let server = Server::start(&Vec::from_iter(
            ["--memory-limit"].into_iter().chain(flags.split(' ')),
        ));
        assert_eq!(bounds_in_mib(&mut server.connect()), expected, "{flags}");
    }
}

#[test]
fn the_limit_is_found_and_shown_and_config_get_keeps_the_defaults_of_redis() {
    let server = small_server();
    let mut admin = server.connect();
    assert_eq!(admin.count("memory_limit"), 128 * MIB);
    server.await_log(
        "Memory limit: 128 MiB. Bounds: clients 32 MiB, subscriptions 32 MiB, argument 4 MiB",
    );
    for (name, default) in [
        ("maxmemory", "0"),
        ("maxmemory-clients", "0"),
        ("proto-max-bulk-len", "536870912"),
        ("client-query-buffer-limit", "1073741824"),
    ] {
        assert_eq!(
            admin.call(&format!("CONFIG GET {name}")).texts(),
            [name, default]
        );
    }
    admin.ok("CONFIG SET memory-limit 64mb");
    assert_eq!(bounds_in_mib(&mut admin), [16, 16, 2, 4, 4, 4]);
    admin.refused("CONFIG SET memory-limit 512", "at least 32mb");
}

#[test]
fn a_rewrite_saves_a_bound_that_was_set_to_its_default_and_none_that_was_derived() {
    let server = Server::start_with_files(&[("conf", b"memory-limit 512mb\n")], &["conf"]);
    let mut admin = server.connect();
    admin
        .ok("CONFIG SET maxmemory-clients 0")
        .ok("CONFIG REWRITE");
    let saved = std::fs::read(server.path("conf")).unwrap();
    let restarted =
        Server::start_with_files(&[("conf", &saved)], &["conf", "--memory-limit", "1gb"]);
    assert_eq!(
        bounds_in_mib(&mut restarted.connect()),
        [0, 256, 32, 64, 64, 64]
    );
}

#[test]
fn stalled_subscribers_are_cut() {
    survives(|server| {
        let names = Vec::from_iter((0..30).map(|n| format!("slow{n}")));
        let _slow = Vec::from_iter(names.iter().map(|name| server.slow_subscriber(name, name)));
        let (mut publisher, payload) = (server.connect(), "x".repeat(70_000));
        for name in names.iter().cycle().take(30 * 70) {
            publisher.send(request(&["PUBLISH", name, &payload])).read();
        }
        assert!((1..30).contains(&publisher.count("evicted_clients")));
        server.await_log("(maxmemory-clients)");
    });
}

#[test]
fn large_requests_and_transactions_take_turns_and_none_is_cut() {
    let message = request(&["PUBLISH", "large", &"x".repeat(2_000_000)]);
    let queued = request(&["PUBLISH", "queued", &"x".repeat(1000)]).repeat(2000);
    let transaction = [b"MULTI\r\n", &queued[..], b"EXEC\r\n"].concat();
    let replies = format!(
        "+OK\r\n{}*2000\r\n{}",
        "+QUEUED\r\n".repeat(2000),
        ":0\r\n".repeat(2000)
    );
    survives(|server| {
        crowd(server, 80, |client| {
            _ = client.send(&message).expect(":0\r\n")
        });
        crowd(server, 80, |client| {
            _ = client.send(&transaction).expect(&replies)
        });
    });
}

#[test]
fn requests_that_never_end_are_cut_and_do_not_keep_others_out() {
    let message = request(&["PUBLISH", "large", &"x".repeat(2_000_000)]);
    survives(|server| {
        let mut hogs = Vec::from_iter((0..80).map(|_| server.connect()));
        thread::scope(|scope| {
            for hog in &mut hogs {
                scope.spawn(|| _ = hog.stream().write_all(&message[..1_900_000]));
            }
        });
        server.await_log("(maxmemory-clients)");
        let modest = request(&["PUBLISH", "large", &"x".repeat(100_000)]);
        server.connect().send(modest).expect(":0\r\n");
        server
            .connect()
            .send("*3\r\n$7\r\nPUBLISH\r\n$1\r\nc\r\n$300000000\r\n")
            .expect("-ERR Protocol error: invalid bulk length\r\n");
    });
}

#[test]
fn long_names_of_clients_count() {
    let long = "x".repeat(64 * 1024);
    let mut naming = request(&["CLIENT", "SETNAME", &long]);
    naming.extend(request(&["CLIENT", "SETINFO", "LIB-NAME", &long]));
    naming.extend(request(&[
        "CLIENT", "TRACKING", "ON", "BCAST", "PREFIX", &long,
    ]));
    survives(|server| {
        let mut clients = Vec::new();
        for _ in 0..200 {
            clients.push(server.connect());
            _ = clients.last_mut().unwrap().stream().write_all(&naming);
        }
        server.await_log("(maxmemory-clients)");
    });
}

#[test]
fn greedy_subscribers_are_refused_and_a_modest_one_still_gets_in() {
    survives(|server| {
        let mut clients = Vec::new();
        let refusal = loop {
            let mut client = server.connect();
            client.send(subscribe_to_many(
                "SUBSCRIBE",
                &clients.len().to_string(),
                200,
                1000,
            ));
            match client.read() {
                crate::common::Value::Error(text) => break text,
                _ => (1..200).for_each(|_| _ = client.read()),
            }
            clients.push(client);
        };
        assert!(refusal.starts_with("OOM "), "{refusal}");
        assert!(clients.len() > 100);
        clients[0]
            .send(subscribe_to_many("SUBSCRIBE", "more", 200, 1000))
            .expect("-OOM");
        let mut modest = server.subscriber("SUBSCRIBE late");
        server.connect().check("PUBLISH late m", ":1\r\n");
        modest.expect(message("late", "m"));
    });
}

#[test]
fn a_transaction_cannot_subscribe_past_the_bound() {
    let server = Server::start(&["--memory-limit", "32mb"]);
    let mut client = server.connect();
    client.ok("MULTI");
    for prefix in 0..20 {
        let subscribing = subscribe_to_many("SUBSCRIBE", &format!("{prefix}:"), 5000, 1);
        client.send(subscribing).expect("+QUEUED\r\n");
    }
    client.send("EXEC\r\n").read_to_end();
    server.await_log("limit=8388608 (subscription-memory)");
    server.connect().await_info("mem_subscriptions", 0);
}

#[test]
fn the_count_for_subscriptions_is_near_what_they_allocate() {
    let cases = [
        ("SUBSCRIBE", "", 1),
        ("SSUBSCRIBE", "", 200),
        ("PSUBSCRIBE", "*", 1),
        ("PSUBSCRIBE", "a?*", 200),
        ("SUBSCRIBE", "__group__:g:", 1),
    ];
    for (verb, prefix, width) in cases {
        let server = Server::start(&["--queue-groups", "yes"]);
        let (mut admin, mut client) = (server.connect(), server.connect());
        let before = admin.count("used_memory");
        client.send(subscribe_to_many(verb, prefix, 20_000, width));
        (0..20_000).for_each(|_| _ = client.read());
        let counted = admin.count("mem_subscriptions");
        crate::common::eventually(&format!("{verb} {prefix} takes about {counted}"), || {
            let allocated = admin.count("used_memory") - before;
            (counted / 2..counted * 5 / 4).contains(&allocated)
        });
    }
}

#[test]
fn tls_connections_wait_while_handshakes_have_their_share() {
    let authority = crate::common::tls::Identity::generate();
    let server = authority.serve(&["--memory-limit", "32mb"]);
    let silent = Vec::from_iter((0..200).map(|_| server.connect()));
    server.await_log("TLS sessions have used their share of memory-limit");
    let mut admin = server.connect_unix("socket");
    assert_eq!(admin.count("memory_bound_tls"), 32 * MIB / 15 * 3);
    assert!((100..150).contains(&admin.count("connected_clients")));

    let mut patient = authority.client(server.connect());
    drop(silent);
    patient.check("PING", "+PONG\r\n");
}

#[test]
fn no_evict_does_not_let_clients_exhaust_the_server() {
    survives(|server| {
        let mut protected = Vec::from_iter((0..30).map(|_| server.connect_narrow()));
        for (n, client) in protected.iter_mut().enumerate() {
            client
                .ok("CLIENT NO-EVICT ON")
                .join(&format!("SUBSCRIBE slow{n}"));
        }
        let (mut publisher, payload) = (server.connect(), "x".repeat(70_000));
        for n in (0..30).cycle().take(30 * 70) {
            publisher
                .send(request(&["PUBLISH", &format!("slow{n}"), &payload]))
                .read();
        }
        assert!((1..30).contains(&publisher.count("evicted_clients")));
    });
}

#[test]
fn a_list_that_repeats_a_long_name_is_refused() {
    survives(|server| {
        let mut client = server.connect();
        client
            .send(request(&["CLIENT", "SETNAME", &"x".repeat(60_000)]))
            .read();
        let patterns = (0..3000).map(|n| format!("[a{n}]"));
        client.send(request(&Vec::from_iter(
            ["PSUBSCRIBE".into()].into_iter().chain(patterns),
        )));
        (0..3000).for_each(|_| _ = client.read());
        let mut admin = server.connect();
        admin.refused("PUBSUB SUBSCRIBERS a", "give a LIMIT");
        assert_eq!(admin.call("PUBSUB SUBSCRIBERS a LIMIT 5").list().len(), 5);
    });
}

/// The event for the later request comes while the rest of a record still waits in the TLS layer.
#[test]
fn small_reads_from_a_tls_client_miss_nothing_that_came_meanwhile() {
    let authority = crate::common::tls::Identity::generate();
    let server = authority.serve(&["--maxmemory-clients", "2mb"]);
    let mut crowd = Vec::from_iter((0..100).map(|_| server.connect_unix("socket")));
    let (mut admin, mut client) = (
        server.connect_unix("socket"),
        authority.client(server.connect()),
    );
    client.check("PING", "+PONG\r\n");
    crowd[0].send(&request(&["ECHO", &"x".repeat(MIB)])[..700_000]);
    crate::common::eventually("reads are small", || {
        admin.count("mem_clients_normal") >= 700_000
    });

    admin.ok("CLIENT PAUSE 60000 WRITE");
    client.send("PUBLISH c m\r\n".repeat(300));
    admin.await_info("blocked_clients", 1);
    client.send("PING\r\n");
    admin.check("PING", "+PONG\r\n").ok("CLIENT UNPAUSE");
    client.expect(":0\r\n".repeat(300)).expect("+PONG\r\n");
}
