//! Files that version 0.1.0 wrote still load, and mean what they meant.
//!
//! `aecast.conf` is from its CONFIG REWRITE and `users.acl` from its ACL SAVE, both with the same
//! users. `config-get.txt` has its answers to CONFIG GET. None of them is ever edited.

use std::net::TcpListener;

use crate::common::tls::Identity;
use crate::common::{Connection, Server, free_port, request};

const CONFIG: &str = include_str!("../fixtures/released/aecast.conf");
const SETTINGS: &str = include_str!("../fixtures/released/config-get.txt");
const USERS: &str = include_str!("../fixtures/released/users.acl");

/// Checks the users, and returns a connection of the default one.
fn check_users(server: &Server) -> Connection {
    let mut admin = server.connect();
    admin.refused("PING", "NOAUTH");
    admin.send(request(&["AUTH", r#"a "quoted" pass"#]));
    admin.expect("+OK\r\n");
    let users = Vec::from_iter(USERS.lines());
    assert_eq!(admin.call("ACL LIST").texts(), users);

    let mut reader = server.connect();
    reader
        .ok("AUTH reader reader-pass")
        .ok("AUTH reader next-pass");
    reader.refused("SUBSCRIBE audit", "NOPERM");
    admin.ok("ACL DRYRUN reader SUBSCRIBE news.it");
    admin
}

#[test]
fn a_rewritten_config_loads_whole() {
    let [(_, authority), (_, certificate), (_, key)] = Identity::generate().files();
    let files = [
        ("aecast.conf", CONFIG.as_bytes()),
        ("ca.pem", &authority),
        ("cert.pem", &certificate),
        ("key.pem", &key),
    ];
    // The file's ports are read, and then replaced by free ones.
    let silent_upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("rediss://{}", silent_upstream.local_addr().unwrap());
    let server = Server::start_by(|port| {
        let tls_port = free_port().to_string();
        let arguments = ["aecast.conf", "--tls-port", &tls_port, "--upstream", &url];
        Server::spawn(&files, &arguments, port)
    });

    let mut admin = check_users(&server);
    for line in SETTINGS.lines() {
        let (name, value) = line.split_once(' ').unwrap_or((line, ""));
        let reply = admin.call(&format!("CONFIG GET {name}"));
        assert_eq!(reply.texts(), [name, value]);
    }
    admin.refused("SHUTDOWN", "unknown command");
}

#[test]
fn a_saved_acl_file_loads_whole() {
    let files = [("users.acl", USERS.as_bytes())];
    check_users(&Server::start_with_files(
        &files,
        &["--aclfile", "users.acl"],
    ));
}
