//! The configuration file, the flags, and CONFIG.

use std::fs::{self, Permissions};
use std::io::read_to_string;
use std::os::unix::fs::PermissionsExt;

use crate::common::{Server, refused_start};

fn start(text: &str, flags: &[&str]) -> Server {
    Server::start_with_files(
        &[("a.conf", text.as_bytes())],
        &[&["a.conf"], flags].concat(),
    )
}

#[test]
fn the_last_value_wins_among_the_file_its_includes_and_the_flags() {
    let files: [(&str, &[u8]); 2] = [
        (
            "a.conf",
            b"timeout 100\r\ndatabases 1\r\ninclude b.conf\r\nsave 60 1\r\nhz 20\r\n",
        ),
        ("b.conf", b"\xef\xbb\xbfDATABASES\t2\n"),
    ];
    let server = Server::start_with_files(&files, &["a.conf", "--timeout", "200"]);
    let mut client = server.connect();
    client.ok("SELECT 1").refused("SELECT 2", "out of range");
    assert_eq!(
        client.call("CONFIG GET TIMEOUT").texts(),
        ["TIMEOUT", "200"]
    );
    let log = server.log();
    let notes = Vec::from_iter(log.lines().filter(|line| line.contains("no effect")));
    assert!(
        matches!(notes[..], [line] if line.contains("save") && line.contains("hz")),
        "{log}"
    );
}

#[test]
fn only_the_last_dir_has_to_exist() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path().canonicalize().unwrap();
    let server = start("dir absent\n", &["--dir", dir.to_str().unwrap()]);
    assert_eq!(
        server.connect().call("CONFIG GET dir").get("dir").text(),
        dir.to_str().unwrap()
    );
}

#[test]
fn a_line_that_cannot_be_honoured_stops_the_start_and_is_named() {
    for (line, reason) in [
        ("nope 1", "Bad directive"),
        ("timeout soon", "integer"),
        ("dir absent", "No such file"),
        ("replicaof 127.0.0.1 1", "replica"),
        ("cluster-enabled yes", "cluster"),
        ("loadmodule x.so", "modules"),
        ("notify-keyspace-events KEA", "key"),
        ("rename-command CONFGI ''", "No such command"),
        ("rename-command CONFIG PING", "already exists"),
    ] {
        let log = refused_start(
            &[("a.conf", format!("# A\n{line}\n").as_bytes())],
            &["a.conf"],
        );
        let cause = log.lines().last().unwrap();
        assert!(
            log.contains("a.conf, at line 2") && cause.contains(reason),
            "{line}: {log}"
        );
    }
}

#[test]
fn config_set_applies_all_pairs_or_none() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    for (pair, reason) in [
        ("maxclients many", "argument 'maxclients'"),
        ("nope 1", "Unknown option"),
        ("databases 4", "immutable"),
        ("notify-keyspace-events KEA", "notify-keyspace-events"),
        ("dir .", "protected"),
    ] {
        client.refused(&format!("CONFIG SET timeout 500 {pair}"), reason);
        assert_eq!(
            client.call("CONFIG GET timeout").texts(),
            ["timeout", "0"],
            "{pair}"
        );
    }
    client
        .ok("CONFIG SET timeout 500 save ''")
        .refused("CONFIG REWRITE", "without a config file");
    assert_eq!(
        client.call("CONFIG GET timeou?").texts(),
        ["timeout", "500"]
    );
}

#[test]
fn a_rewrite_keeps_comments_and_permissions_and_starts_the_same_server() {
    let text = "# Ours\ntimeout 100\nrename-command MONITOR ''\n";
    let server = start(text, &[]);
    let (mut client, path) = (server.connect(), server.path("a.conf"));
    fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
    let opened_before = fs::File::open(&path).unwrap();
    client
        .ok("CONFIG SET timeout 200 requirepass 'a b'")
        .ok("ACL SETUSER u on >pw &c +publish");
    let users = client.ok("CONFIG REWRITE").call("ACL LIST");

    assert_eq!(
        read_to_string(opened_before).unwrap(),
        text,
        "it was not written in place"
    );
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o640
    );
    let rewritten = fs::read_to_string(&path).unwrap();
    assert!(
        rewritten.starts_with("# Ours\ntimeout 200\n"),
        "{rewritten}"
    );
    let restarted = start(&rewritten, &[]);
    let mut client = restarted.connect();
    client
        .refused("PING", "NOAUTH")
        .ok("AUTH 'a b'")
        .refused("MONITOR", "unknown command");
    assert_eq!(client.call("ACL LIST"), users);
}

#[test]
fn a_failed_rewrite_leaves_the_file_as_it_was() {
    let server = start("", &[]);
    fs::write(server.path("a.conf"), "half edited").unwrap();
    server
        .connect()
        .refused("CONFIG REWRITE", "Rewriting config file");
    assert_eq!(
        fs::read_to_string(server.path("a.conf")).unwrap(),
        "half edited"
    );
}

#[test]
fn a_renamed_command_has_only_its_new_name_and_that_stays_secret() {
    let text = "rename-command CONFIG s3cret\nrename-command FLUSHALL ''\nrename-command Echo ''\n";
    let server = start(text, &[]);
    let mut client = server.connect();
    client
        .refused("CONFIG GET port", "unknown command")
        .refused("ECHO x", "unknown command");
    assert_eq!(client.call("S3CRET GET timeout").texts(), ["timeout", "0"]);
    for line in ["COMMAND", "COMMAND LIST", "COMMAND DOCS", "INFO all"] {
        assert!(
            !client
                .call(line)
                .to_string()
                .to_lowercase()
                .contains("s3cret"),
            "{line}"
        );
    }
}
