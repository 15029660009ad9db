//! `--check-config` and `--health-check`.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use crate::common::tls::Identity;
use crate::common::{PROGRAM, Server, free_port, refused_start};

/// Runs `--check-config` to its end, with the port and the address that any test's server gets.
fn check(files: &[(&str, &[u8])], arguments: &[&str], port: u16) -> Server {
    let mut command = Command::new(PROGRAM);
    command.arg("--check-config");
    let mut check = Server::spawn_through(command, files, arguments, port);
    check.exit_status();
    check
}

#[test]
fn a_check_fails_in_the_words_of_a_start() {
    let files: [(&str, &[u8]); 2] = [("bad.acl", b"user a on +nope"), ("junk", b"junk")];
    let port = free_port();
    let cases = [
        "--maxclients many".into(),
        "--dir absent".into(),
        "--logfile absent/log".into(),
        "--logfile junk/log".into(),
        "--aclfile bad.acl".into(),
        "--aclfile absent".into(),
        "--user a on oops".into(),
        "--rename-command nope x".into(),
        "--port 0".into(),
        "--unixsocket junk".into(),
        "--unixsocket absent/socket".into(),
        format!("--tls-port {port} --tls-cert-file junk --tls-key-file junk"),
        format!("--upstream rediss://127.0.0.1:{port} --upstream-tls-ca-cert-file junk"),
        format!("--port {port} --metrics-port {port}"),
        // This address is kept for documentation, so no machine has it.
        format!("--port {port} --bind 192.0.2.1"),
    ];
    for flags in cases {
        let arguments = Vec::from_iter(flags.split(' '));
        let mut check = check(&files, &arguments, free_port());
        assert_eq!(check.exit_status().code(), Some(1), "{flags}");
        assert_eq!(check.log(), refused_start(&files, &arguments), "{flags}");
    }
}

#[test]
fn a_check_gives_the_warnings_and_touches_nothing() {
    let held = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = held.local_addr().unwrap().port();
    let config = format!(
        "daemonize yes\nlogfile log\npidfile pid\nunixsocket socket\nloglevel nothing\n\
         appendonly yes\nupstream redis://127.0.0.1:{port}\n"
    );
    let mut check = check(&[("conf", config.as_bytes())], &["conf"], port);
    let log = check.log();
    assert!(check.exit_status().success(), "{log}");
    for part in ["no effect in aecast: appendonly", "is valid"] {
        assert!(log.contains(part), "{log}");
    }
    // The file, and the output.
    assert_eq!(fs::read_dir(check.path("")).unwrap().count(), 2);
    held.set_nonblocking(true).unwrap();
    assert!(held.accept().is_err());
}

#[test]
fn the_file_may_stand_before_or_after_the_flag() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("conf"), "hz often").unwrap();
    for arguments in [
        "--check-config conf",
        "conf --check-config",
        "--port 0 --check-config conf",
    ] {
        let mut command = Command::new(PROGRAM);
        let output = command
            .args(arguments.split(' '))
            .current_dir(&folder)
            .output()
            .unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(error.contains(">>> 'hz often'"), "{arguments}: {error}");
    }
}

#[test]
fn a_health_check_passes_while_the_loop_turns_whatever_the_server_listens_on() {
    let files = Identity::generate().files();
    let files = files.each_ref().map(|(name, pem)| (*name, &pem[..]));
    let cases = [
        "--port PORT --requirepass secret",
        "--port 0 --unixsocket socket",
        "--port 0 --unixsocket socket --metrics-port PORT",
        "--port 0 --tls-port PORT --tls-cert-file cert --tls-key-file key --tls-ca-cert-file ca",
    ];
    let try_case = |case: &str| {
        let mut flags = String::new();
        let mut server = Server::start_by(|port| {
            flags = case.replace("PORT", &port.to_string());
            Server::spawn(&files, &Vec::from_iter(flags.split(' ')), 0)
        });
        let mut command = Command::new(PROGRAM);
        command.args(flags.split(' ')).current_dir(server.path(""));
        command.args(["--bind", "127.0.0.1", "--health-check"]);
        let mut status = || command.output().unwrap().status.code();

        assert_eq!(status(), Some(0), "{case}");
        server.signal("STOP");
        assert_eq!(status(), Some(1), "{case}");
        server.signal("KILL");
        server.exit_status();
    };
    // Each waits for a timeout, so they wait together.
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn(move || try_case(case));
        }
    });
}

#[test]
fn a_server_that_anyone_could_use_says_so() {
    let cases = [
        ("--protected-mode no", true),
        ("--protected-mode no --bind 127.0.0.1 0.0.0.0", true),
        ("--protected-mode no --bind 127.0.0.1", false),
        ("--protected-mode no --requirepass secret", false),
        ("--protected-mode no --user default off", false),
        ("--protected-mode no --port 0 --unixsocket socket", false),
        ("--protected-mode yes", false),
    ];
    for (flags, warns) in cases {
        // A check logs what a start would, and listens nowhere.
        let mut check = Command::new(PROGRAM);
        let output = check
            .arg("--check-config")
            .args(flags.split(' '))
            .output()
            .unwrap();
        assert!(output.status.success(), "{flags}");
        let log = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(log.contains("with no password"), warns, "{flags}: {log}");
    }
}
