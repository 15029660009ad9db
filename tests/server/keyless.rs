//! Commands about keys, on a server that has none. `make compat` compares them with Redis's.

use crate::common::{Server, message};

#[test]
fn what_clients_send_unasked_is_answered() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client
        .ok("CLIENT TRACKING ON OPTIN")
        .ok("CLIENT CACHING YES");
    assert_eq!(
        client.call("CLIENT TRACKINGINFO").to_string(),
        "[flags [on optin caching-yes] redirect 0 prefixes []]"
    );
    client.check("CLIENT GETREDIR", ":0\r\n");
    client.check("MODULE LIST", "*0\r\n");
    client.ok("UNWATCH").ok("WATCH a b").ok("MULTI");
    client.refused("WATCH c", "inside MULTI");
    client.check("PUBLISH c m", "+QUEUED\r\n");
    client.check("EXEC", "*1\r\n:0\r\n");
}

#[test]
fn a_flush_invalidates_caches_and_ends_no_subscription() {
    let server = Server::start(&[]);
    let mut subscriber = server.subscriber("SUBSCRIBE c");
    let mut cacher = server.connect();
    cacher.call("HELLO 3");
    cacher.ok("CLIENT TRACKING ON");
    let mut admin = server.connect();
    admin.ok("FLUSHALL").check("PUBLISH c m", ":1\r\n");
    subscriber.expect(message("c", "m"));
    cacher.expect(">2\r\n$10\r\ninvalidate\r\n_\r\n");
}

#[test]
fn tracked_prefixes_are_limited() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let prefixes = String::from_iter((0..256).map(|number| format!(" PREFIX {number}.")));
    client.ok(&format!("CLIENT TRACKING ON BCAST{prefixes}"));
    client.refused("CLIENT TRACKING ON BCAST PREFIX x", "at most 256");
}

#[test]
fn a_data_command_is_refused_each_time_and_logged_once() {
    let server = Server::start(&["--rename-command", "ECHO", ""]);
    let mut client = server.connect();
    client.ok("CLIENT SETNAME laravel");
    let lines = ["EVAL s 0", "eval s 0", "NONESUCH", "ECHO a", "MEMORY STATS"];
    for line in lines.into_iter().chain(["SENTINEL MASTERS", "JSON.GET k"]) {
        client.refused(line, "ERR unknown command");
    }
    server.await_log("Refused JSON.GET");
    let log = server.log();
    let warnings = Vec::from_iter(log.lines().filter(|line| line.contains("Refused")));
    let [eval, sentinel, _] = warnings[..] else {
        panic!("{warnings:?}")
    };
    for part in ["EVAL", "name=laravel", "upstream-passthrough"] {
        assert!(eval.contains(part), "{eval}");
    }
    assert!(sentinel.contains("present-as"), "{sentinel}");
}

#[test]
fn the_modules_that_redis_ships_with_are_skipped() {
    let modules = ["redisbloom", "redisearch", "rejson", "redistimeseries"];
    let lines = modules.map(|name| format!("loadmodule /usr/lib/redis/modules/{name}.so\n"));
    let text = lines.concat() + "loadmodule redisearch.so MAXSEARCHRESULTS 100\n";
    let server = Server::start_with_files(&[("conf", text.as_bytes())], &["conf"]);
    server.await_log(&format!("skipped: {}", modules.join(", ")));
    server.connect().ok("CONFIG REWRITE");
    let rewritten = std::fs::read_to_string(server.path("conf")).unwrap();
    assert!(rewritten.starts_with(&text), "{rewritten}");
}
