//! COMMAND, INFO, SLOWLOG and LATENCY.

use crate::common::{Server, Value, request};

#[test]
fn command_describes_the_table() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    assert_eq!(
        client.call("COMMAND INFO publish get").to_string(),
        "[[publish 3 [pubsub loading stale fast] 0 0 0 [@pubsub @fast] [] [] []] nil]"
    );
    let count = client.call("COMMAND COUNT").integer() as usize;
    assert_eq!(client.call("COMMAND").list().len(), count);
    assert_eq!(client.call("COMMAND DOCS").list().len(), 2 * count);
    let listed = client.call("COMMAND LIST FILTERBY PATTERN *publish");
    assert_eq!(listed.texts(), ["publish", "spublish"]);
    client.refused(
        &format!("COMMAND DOCS{}", " ping".repeat(2049)),
        "too many command names",
    );
}

#[test]
fn help_names_every_subcommand() {
    let server = Server::start(&["--present-as", "cluster"]);
    let mut client = server.connect();
    let names = client.call("COMMAND LIST").to_string().to_uppercase();
    let pairs = Vec::from_iter(
        names
            .split([' ', ']'])
            .flat_map(|name| name.split_once('|')),
    );
    assert!(pairs.contains(&("PUBSUB", "TOP")) && pairs.contains(&("CLIENT", "SUBSCRIPTIONS")));
    for (family, name) in pairs {
        let help = client.call(&format!("{family} HELP"));
        let named = help
            .texts()
            .iter()
            .any(|line| line.split(' ').next() == Some(name));
        assert!(named, "{family} {name}");
    }
}

#[test]
fn info_reports_this_process() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    for (name, value) in [
        ("redis_version", "8.8.0"),
        ("server_name", "aecast"),
        ("aecast_version", env!("CARGO_PKG_VERSION")),
        ("arch_bits", &usize::BITS.to_string()),
        ("process_id", &server.process.id().to_string()),
        ("tcp_port", &server.port.to_string()),
        ("master_repl_offset", "0"),
    ] {
        assert_eq!(client.info(name), value, "{name}");
    }
    client.check(
        "INFO CLUSTER nope",
        "$30\r\n# Cluster\r\ncluster_enabled:0\r\n\r\n",
    );
    assert!(!client.call("INFO").text().contains("cmdstat_"));

    let (before, mut subscriber) = (client.count("used_memory"), server.connect());
    subscriber
        .send(request(&["SUBSCRIBE", &"x".repeat(4 << 20)]))
        .read();
    assert!(client.count("used_memory") > before + (4 << 20));
}

#[test]
fn counters_are_exact_and_resetstat_clears_them() {
    let server = Server::start(&[]);
    let (mut client, mut subscriber) = (server.connect(), server.subscriber("SUBSCRIBE a b"));
    subscriber.join("PSUBSCRIBE a*").join("SSUBSCRIBE s");
    client
        .send("PUBLISH a x\r\n".repeat(1000))
        .expect(":2\r\n".repeat(1000));
    client
        .check("PUBLISH unheard x", ":0\r\n")
        .check("SPUBLISH s x", ":1\r\n");
    client
        .refused("PUBLISH a", "number of arguments")
        .refused("SELECT x", "not an integer");
    assert_eq!(client.count("total_commands_processed"), 3 + 1002 + 1);
    let counts = [
        ("pubsub_messages_published", 1002),
        ("pubsub_messages_delivered", 2001),
        ("pubsub_messages_unheard", 1),
        ("total_error_replies", 2),
        ("total_connections_received", 2),
    ];
    let gauges = [
        ("pubsub_channels", 2),
        ("pubsub_patterns", 1),
        ("pubsubshard_channels", 1),
    ];
    for (name, value) in counts.into_iter().chain(gauges) {
        assert_eq!(client.count(name), value, "{name}");
    }
    let publish = client.info("cmdstat_publish");
    assert!(publish.starts_with("calls=1001,"), "{publish}");
    assert!(
        publish.ends_with(",rejected_calls=1,failed_calls=0"),
        "{publish}"
    );
    assert!(client.info("cmdstat_select").ends_with(",failed_calls=1"));
    assert_eq!(client.info("errorstat_ERR"), "count=2");
    let histograms = client.call("LATENCY HISTOGRAM publish");
    assert_eq!(histograms.get("publish").get("calls").integer(), 1001);

    client
        .ok("CONFIG RESETSTAT")
        .check("LATENCY HISTOGRAM publish", "*0\r\n");
    counts
        .iter()
        .for_each(|(name, _)| assert_eq!(client.count(name), 0, "{name}"));
    gauges
        .iter()
        .for_each(|(name, value)| assert_eq!(client.count(name), *value, "{name}"));
}

#[test]
fn the_slow_log_keeps_the_newest_commands_short_and_without_secrets() {
    let server = Server::start(&["--slowlog-log-slower-than", "0", "--slowlog-max-len", "4"]);
    let mut client = server.connect();
    client
        .ok("CLIENT SETNAME me")
        .ok("AUTH default pw")
        .ok("CONFIG SET requirepass pw");
    client.call(&format!("PUBLISH c {}", "x".repeat(130)));
    client.call(&format!("PUBSUB NUMSUB{}", " c".repeat(31)));
    let entries = client.call("SLOWLOG GET");
    let words = Vec::from_iter(
        entries
            .list()
            .iter()
            .map(|entry| entry.list()[3].to_string()),
    );
    let expected = [
        format!("[PUBSUB NUMSUB{} ... (2 more arguments)]", " c".repeat(29)),
        format!("[PUBLISH c {}... (2 more bytes)]", "x".repeat(128)),
        "[CONFIG SET requirepass (redacted)]".into(),
        "[AUTH (redacted) (redacted)]".into(),
    ];
    assert_eq!(words, expected);
    assert_eq!(entries.list()[0].list()[5].text(), "me");
    client
        .ok("CONFIG SET slowlog-log-slower-than -1")
        .ok("SLOWLOG RESET");
    client.check("SLOWLOG LEN", ":0\r\n");
}

#[test]
fn latency_latest_records_a_long_command() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client
        .check("LATENCY LATEST", "*0\r\n")
        .ok("CONFIG SET latency-monitor-threshold 1");
    let long = request(&[&["PUBSUB", "NUMSUB"], &["c"; 300_000][..]].concat());
    client.send(long).read();
    let latest = client.call("LATENCY LATEST");
    let event = latest
        .list()
        .iter()
        .map(Value::list)
        .find(|event| event[0].text() == "command");
    assert!(event.unwrap()[3].integer() >= 1);
    assert!(!client.call("LATENCY HISTORY command").list().is_empty());
    client
        .ok("CONFIG SET latency-monitor-threshold 0")
        .check("LATENCY RESET command", ":1\r\n");
}

#[test]
fn time_is_the_time_of_this_machine() {
    let server = Server::start(&[]);
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (before, time) = (now(), server.connect().call("TIME"));
    assert!(
        (before..=now()).contains(&time.texts()[0].parse().unwrap()),
        "{time}"
    );
}
