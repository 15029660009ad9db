//! `history-file`: history that outlasts a restart.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::common::{Kept, Server, message, refused_start};

/// As the first release with `history-file` wrote it.
const VERSION_1: &[u8] = include_bytes!("../fixtures/released/history-1");

fn start(file: &Path) -> Server {
    let file = file.to_str().unwrap();
    Server::start(&["--history", "* 100 600", "--history-file", file])
}

fn stop(mut server: Server) {
    server.signal("TERM");
    assert!(server.exit_status().success());
}

/// Publishes a message, and returns it as a reader gets it.
fn publish(server: &Server, payload: &str) -> Kept {
    let mut reader = server.subscriber("SUBSCRIBE __since__:$:c");
    server.connect().call(&format!("PUBLISH c {payload}"));
    reader.read().into()
}

#[test]
fn a_clean_restart_goes_on_with_the_same_ids_and_a_crash_does_not() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("history");
    let server = start(&file);
    let seen = publish(&server, "seen");
    publish(&server, "missed");
    fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
    stop(server);
    let mode = fs::metadata(&file).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);

    let server = start(&file);
    let name = format!("__since__:{}:c", seen.id());
    let mut reader = server.subscriber(&format!("SUBSCRIBE {name}"));
    reader.expect(message(&name, format!("{}-2 missed", seen.epoch)));
    assert_eq!(publish(&server, "new").id(), format!("{}-3", seen.epoch));
    server.signal("KILL");
    drop(server);

    assert_ne!(publish(&start(&file), "crashed").epoch, seen.epoch);
}

#[test]
fn a_start_that_fails_and_a_check_leave_the_file_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("history");
    fs::write(&file, VERSION_1).unwrap();
    let flags = ["--history-file", file.to_str().unwrap()];
    let other = Server::start(&[]);
    let mut taken = Server::spawn(&[], &flags, other.port);
    assert!(!taken.exit_status().success());
    let mut check = Server::spawn(&[], &[&flags[..], &["--check-config"]].concat(), other.port);
    assert!(check.exit_status().success());
    assert_eq!(fs::read(&file).unwrap(), VERSION_1);
}

#[test]
fn a_released_file_keeps_opening() {
    let flags = ["--history", "* 10 2147483647", "--history-file", "kept"];
    let server = Server::start_with_files(&[("kept", VERSION_1)], &flags);
    let name = "__since__:0:orders";
    let mut reader = server.subscriber(&format!("SUBSCRIBE {name}"));
    server.connect().call("PUBLISH orders five");
    for text in ["3 three", "4 \0\r\n", "5 five"] {
        reader.expect(message(name, format!("ffadc308052f-{text}")));
    }
    let mut dashboard = server.subscriber("SUBSCRIBE __last__:price");
    dashboard.expect(message("__last__:price", ""));
}

#[test]
fn a_file_that_cannot_be_used_stops_the_start_and_is_left_alone() {
    let mut newer = VERSION_1.to_vec();
    newer[15] = 2;
    let cases = [
        (&newer[..], "from a newer release"),
        (&VERSION_1[..VERSION_1.len() - 1], "damaged"),
        (b"", "damaged"),
        (b"REDIS0012 and so on", "not a history file"),
    ];
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("history");
    let path = file.to_str().unwrap();
    for (contents, reason) in cases {
        fs::write(&file, contents).unwrap();
        let log = refused_start(&[], &["--history-file", path]);
        assert!(log.contains(path) && log.contains(reason), "{log}");
        assert_eq!(fs::read(&file).unwrap(), contents);
    }
    let cases = [
        (&["--history-file", "."][..], "not a regular file"),
        (&["--history-file", "no/such/folder"], "Can't write"),
        (
            &["--history-file", "h", "--upstream", "redis://127.0.0.1:1"],
            "history-store upstream",
        ),
    ];
    for (flags, reason) in cases {
        let log = refused_start(&[], flags);
        assert!(log.contains(reason), "{log}");
    }
}

#[test]
fn a_save_that_fails_shows_in_the_exit_status() {
    let folder = tempfile::tempdir().unwrap();
    let mut server = start(&folder.path().join("history"));
    drop(folder);
    server.signal("TERM");
    assert_eq!(server.exit_status().code(), Some(1));
    assert!(server.log().contains("Can't write the history-file"));
}
