//! Runs the examples in the manual.
//!
//! In a `console` block, a line that starts with `$` is run, and must give the lines below it.

use serde_json::Value as Json;

use crate::common::{Connection, Server, Value, request};

const OPERATING: &str = include_str!("../../docs/operating.md");
const DEPLOYING: &str = include_str!("../../docs/deploying.md");
const ACL: &str = include_str!("../../docs/acl.md");

/// Values that differ from run to run.
const VARYING: [&str; 5] = [
    "addr",
    "time",
    "backlog-bytes",
    "hard-limit-percent",
    "over-soft-limit-ms",
];

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language))
}

fn is_shown_as(reply: &Value, shown: &Json) -> bool {
    match (reply, shown) {
        (Value::Null, Json::Null) => true,
        (Value::Integer(integer), shown) => shown == integer,
        (Value::Text(text), shown) => shown == text,
        (Value::List(items), Json::Array(shown)) => {
            items.len() == shown.len() && items.iter().zip(shown).all(|(a, b)| is_shown_as(a, b))
        }
        (Value::List(items), Json::Object(shown)) => {
            let agrees = |(key, shown): (&String, &Json)| {
                let value = reply.get(key);
                VARYING.contains(&key.as_str()) || is_shown_as(value, shown)
            };
            items.len() == 2 * shown.len() && shown.iter().all(agrees)
        }
        _ => false,
    }
}

/// A line about a backlog is compared without its numbers.
fn steady(line: &str) -> String {
    line.replace(
        |letter: char| letter.is_ascii_digit() && line.contains("backlog"),
        "",
    )
}

fn run_example(server: &Server, command: &str, output: &str) {
    let mut client = server.connect();
    let lines_agree = |lines: Vec<&str>| {
        let shown = Vec::from_iter(output.lines().map(steady));
        assert_eq!(
            Vec::from_iter(lines.into_iter().map(steady)),
            shown,
            "{command}"
        );
    };
    if let Some(rest) = command.strip_prefix("grep -o '") {
        let (log, (start, _)) = (server.log(), rest.split_once(".*'").unwrap());
        lines_agree(
            log.lines()
                .filter_map(|line| Some(&line[line.find(start)?..]))
                .collect(),
        );
    } else if let Some((line, part)) = command.split_once(" | grep ") {
        let reply = client.call(line.strip_prefix("redis-cli ").unwrap());
        lines_agree(
            reply
                .text()
                .lines()
                .filter(|line| line.contains(part))
                .collect(),
        );
    } else {
        let mut line = command.strip_prefix("redis-cli --json ").unwrap();
        if let ["--user", user, "--pass", password, rest] =
            line.splitn(5, ' ').collect::<Vec<_>>()[..]
        {
            client.ok(&format!("AUTH {user} {password}"));
            line = rest;
        }
        client.call("HELLO 3");
        client.send(format!("{line}\r\n"));
        for shown in serde_json::Deserializer::from_str(output).into_iter::<Json>() {
            let (reply, shown) = (client.read(), shown.unwrap());
            assert!(is_shown_as(&reply, &shown), "{command} gives {reply}");
            if shown[1] == "__pubsub__:vacated" && shown[0] == "subscribe" {
                server.subscriber("SUBSCRIBE prices");
            }
        }
        client.expect_quiet();
    }
}

fn run_examples(server: &Server, page: &str) {
    let examples = blocks(page, "console").flat_map(|block| block.split("\n$ ").skip(1));
    let examples = Vec::from_iter(examples.map(|example| example.split_once('\n').unwrap()));
    assert_eq!(examples.len(), page.matches("\n$ ").count());
    examples
        .into_iter()
        .for_each(|(command, output)| run_example(server, command, output));
}

/// The clients and the traffic that `docs/operating.md` looks at.
fn stage(server: &Server) -> [Connection; 5] {
    let (mut board, mut audit) = (server.connect(), server.connect());
    board.ok("CLIENT SETNAME board").join("SUBSCRIBE orders");
    audit
        .ok("CLIENT SETNAME audit")
        .join("PSUBSCRIBE ord*")
        .join("SSUBSCRIBE carts");
    let (archiver, _) = server.slow_subscriber("archiver", "metrics");
    let (player, _) = server.slow_subscriber("player", "video");
    let mut publisher = server.connect();
    for (channel, count, bytes) in [
        ("orders", 100, 5),
        ("metrics", 16, 1 << 20),
        ("video", 1, 32 << 20),
        ("void", 3, 1),
    ] {
        let publish = request(&["PUBLISH", channel, &"x".repeat(bytes)]);
        (0..count).for_each(|_| _ = publisher.send(&publish).read().integer());
    }
    (0..100).for_each(|_| _ = (board.read(), audit.read()));
    [board, audit, archiver, player, publisher]
}

#[test]
fn the_operators_questions_get_the_answers_shown() {
    let server = Server::start(&[]);
    let [.., publisher] = &mut stage(&server);
    run_examples(&server, OPERATING);
    let alerts = OPERATING
        .lines()
        .filter(|line| line.contains("redis_") && line.ends_with("` |"));
    let fields = Vec::from_iter(alerts.filter_map(|row| row.rsplit('`').nth(1)));
    assert!(!fields.is_empty() && fields.iter().all(|field| !publisher.info(field).is_empty()));
}

#[test]
fn the_users_shown_load_and_have_the_rights_shown() {
    let users = blocks(ACL, "text").next().unwrap();
    let server = Server::start_with_files(&[("users", users.as_bytes())], &["--aclfile", "users"]);
    run_examples(&server, ACL);
}

#[test]
fn a_password_is_rotated_as_shown_under_the_settings_shown() {
    let settings = String::from_iter(blocks(DEPLOYING, "text"));
    let files = [
        ("conf", settings.as_bytes()),
        ("users", b"user app on >old-password +@all"),
    ];
    let server = Server::start_with_files(&files, &["conf", "--aclfile", "users"]);
    let mut client = server.connect();
    client.ok("AUTH app old-password");
    run_examples(&server, DEPLOYING);
    client
        .ok("ACL LOAD")
        .refused("AUTH app old-password", "WRONGPASS");
    client.ok("AUTH app new-password");
}
