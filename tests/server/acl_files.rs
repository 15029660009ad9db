//! `aclfile`, ACL LOAD and ACL SAVE.

use std::fs::{self, Permissions};
use std::io::read_to_string;
use std::os::unix::fs::PermissionsExt;

use crate::common::{Server, refused_start};

const USERS: &str = "user app on >pw +@all &a &b\nuser gone on nopass +@all\n";

fn start(text: &str, flags: &[&str]) -> Server {
    let arguments = [&["--aclfile", "users.acl"], flags].concat();
    Server::start_with_files(&[("users.acl", text.as_bytes())], &arguments)
}

#[test]
fn the_file_loads_however_an_editor_saved_it() {
    let server = start(USERS, &[]);
    let mut admin = server.connect();
    let expected = admin.call("ACL LIST");
    assert_eq!(expected.list().len(), 3);
    let variants = [
        USERS.replace('\n', "\r\n").into_bytes(),
        USERS.replace('\n', "\r").into_bytes(),
        USERS.replace(' ', " \t").into_bytes(),
        USERS.replace("user", "  USER").into_bytes(),
        USERS.trim_end().into(),
        format!("\u{feff}{USERS}").into_bytes(),
        [b"# caf\xe9\n\n", USERS.as_bytes()].concat(),
        format!("# Users\n{USERS}").replace('\n', "\r").into_bytes(),
    ];
    for text in variants {
        fs::write(server.path("users.acl"), &text).unwrap();
        assert_eq!(
            admin.ok("ACL LOAD").call("ACL LIST"),
            expected,
            "{}",
            text.escape_ascii()
        );
    }
}

#[test]
fn a_bad_load_changes_nothing_and_shows_no_password() {
    let server = start(USERS, &[]);
    let (mut admin, mut subscriber) = (server.connect(), server.connect());
    subscriber.ok("AUTH app pw").join("SUBSCRIBE a");
    let before = admin.call("ACL LIST");
    for (text, cause) in [
        (
            "user app off\nuser new on hunter2\n",
            "users.acl:2: Syntax error",
        ),
        (
            "user app off\r\n\r\nuser app on\r\n",
            "Duplicate user 'app' found on line 3",
        ),
        ("app on\n", "users.acl:1 should start with user keyword"),
        ("u\0s\0e\0r\0", "UTF-16"),
    ] {
        fs::write(server.path("users.acl"), text).unwrap();
        assert_eq!(admin.refused("ACL LOAD", cause).call("ACL LIST"), before);
        let log = refused_start(
            &[("users.acl", text.as_bytes())],
            &["--aclfile", "users.acl"],
        );
        assert!(log.contains(cause) && !log.contains("hunter2"), "{log}");
    }
    fs::remove_file(server.path("users.acl")).unwrap();
    assert_eq!(
        admin.refused("ACL LOAD", "No such file").call("ACL LIST"),
        before
    );
    subscriber.expect_quiet();
}

#[test]
fn a_load_closes_those_who_lose_their_user_or_a_channel() {
    let server = start(USERS, &[]);
    let [mut kept, mut narrowed, mut deleted] = [(); 3].map(|()| server.connect());
    kept.ok("AUTH app pw").join("SUBSCRIBE a");
    narrowed.ok("AUTH app pw").join("SUBSCRIBE b");
    deleted.ok("AUTH gone x");
    fs::write(server.path("users.acl"), "user app on >new +@all &a\n").unwrap();
    server.connect().ok("ACL LOAD");
    kept.expect_quiet();
    narrowed.expect_closed();
    deleted.expect_closed();
}

#[test]
fn a_file_without_the_default_user_leaves_it_requirepass() {
    let server = start(USERS, &["--requirepass", "first"]);
    let mut admin = server.connect();
    admin
        .refused("PING", "NOAUTH")
        .ok("AUTH first")
        .ok("CONFIG SET requirepass second");
    admin.ok("ACL LOAD");
    server.connect().refused("PING", "NOAUTH").ok("AUTH second");
}

#[test]
fn a_load_that_opens_the_server_is_logged() {
    let server = start("user default on >pw +@all\n", &[]);
    fs::write(server.path("users.acl"), "").unwrap();
    server.connect().ok("AUTH pw").ok("ACL LOAD");
    server.await_log("the default user needs no password");
}

#[test]
fn a_save_replaces_the_file_whole_and_keeps_its_permissions() {
    let server = start(USERS, &[]);
    let (mut admin, path) = (server.connect(), server.path("users.acl"));
    fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
    let opened_before = fs::File::open(&path).unwrap();
    let users = admin
        .ok("ACL SETUSER new on >hunter2 (+publish &x)")
        .ok("ACL SAVE")
        .call("ACL LIST");

    assert_eq!(
        read_to_string(opened_before).unwrap(),
        USERS,
        "it was not written in place"
    );
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o640
    );
    let saved = fs::read_to_string(&path).unwrap();
    assert!(!saved.contains("hunter2"));
    assert_eq!(start(&saved, &[]).connect().call("ACL LIST"), users);

    fs::remove_file(&path).unwrap();
    fs::create_dir(&path).unwrap();
    admin.refused("ACL SAVE", "error trying to save the ACLs");
}

#[test]
fn a_relative_file_is_found_in_dir_and_stays_there() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("users.acl"), USERS).unwrap();
    let dir = folder.path().to_str().unwrap();
    let server = start("", &["--dir", dir, "--enable-protected-configs", "yes"]);
    let mut admin = server.connect();
    admin
        .ok(&format!("CONFIG SET dir {:?}", server.path("")))
        .check("ACL DELUSER gone", ":1\r\n");
    assert_eq!(
        admin
            .ok("ACL SAVE")
            .ok("ACL LOAD")
            .call("ACL USERS")
            .texts(),
        ["app", "default"]
    );
    assert!(
        !fs::read_to_string(folder.path().join("users.acl"))
            .unwrap()
            .contains("gone")
    );
    assert_eq!(fs::read_to_string(server.path("users.acl")).unwrap(), "");
}

#[test]
fn users_come_from_one_place() {
    let log = refused_start(&[("a", b"")], &["--aclfile", "a", "--user", "u", "on"]);
    assert!(log.contains("can't be combined with 'aclfile'"), "{log}");
    let server = Server::start(&[]);
    server
        .connect()
        .refused("ACL LOAD", "not configured")
        .refused("ACL SAVE", "not configured");
}
