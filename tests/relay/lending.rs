//! A relay does not lend its login at the upstream to strangers, unless it is told to.

use std::fs;

use crate::common::tls::Identity;
use crate::common::{Server, free_port};
use crate::mock::Mock;

const OPEN: &str = "user default on nopass ~* &* +@all";

/// Whether a relay starts with these lines. `--check-config` has to agree.
#[track_caller]
fn starts(lines: &str, acl_file: &str) -> bool {
    let mock = Mock::new();
    let config = lines.replace("HOST", &format!("127.0.0.1:{}", mock.port));
    let config = config.replace("; ", "\n");
    let identity = Identity::generate().files();
    let mut files = vec![("a.conf", config.as_bytes()), ("acl", acl_file.as_bytes())];
    files.extend(identity.iter().map(|(name, text)| (*name, &text[..])));

    let mut check = Server::spawn(&files, &["a.conf", "--check-config"], free_port());
    if check.exit_status().success() {
        Server::start_with_files(&files, &["a.conf"]);
        return true;
    }
    let mut start = Server::spawn(&files, &["a.conf"], free_port());
    assert_eq!(start.exit_status().code(), Some(1), "{lines}");
    for log in [check.log(), start.log()] {
        assert!(log.contains("requirepass") && log.contains(OPEN), "{log}");
        assert!(!log.contains("hunter2"), "{log}");
    }
    false
}

#[test]
fn a_relay_with_a_login_starts_only_if_it_is_guarded_or_meant_to_be_open() {
    let cases = [
        ("", "", false),
        ("protected-mode no", "", false),
        ("upstream-passthrough yes", "", false),
        ("user ann on >pw +@all", "", false),
        ("aclfile acl", "user ann on >pw +@all", false),
        ("requirepass pw", "", true),
        ("user default off; user ann on >pw +@all", "", true),
        ("aclfile acl; requirepass pw", "", true),
        ("aclfile acl", OPEN, true),
        (OPEN, "", true),
    ];
    for (lines, acl_file, expected) in cases {
        let lines = format!("upstream redis://:hunter2@HOST; {lines}");
        assert_eq!(starts(&lines, acl_file), expected, "{lines}; {acl_file}");
    }
    assert!(!starts("upstream redis://ann:@HOST", ""));
    assert!(starts("upstream redis://HOST", ""));
}

#[test]
fn a_certificate_is_a_login_too() {
    let tls = "upstream rediss://HOST; upstream-tls-ca-cert-file ca";
    let shown = format!("{tls}; upstream-tls-cert-file cert; upstream-tls-key-file key");
    assert!(starts(tls, ""));
    assert!(!starts(&shown, ""));
    assert!(starts(&format!("{shown}; requirepass pw"), ""));
}

#[test]
fn no_change_at_run_time_opens_it_by_omission() {
    let mock = Mock::new();
    let url = |login| format!("redis://{login}127.0.0.1:{}", mock.port);
    let flags = ["--upstream", &url(""), "--aclfile", "acl"];
    let relay = Server::start_with_files(&[("acl", b"")], &flags);
    let mut admin = relay.connect();
    let add_login = format!("CONFIG SET upstream {}", url(":hunter2@"));
    admin.refused(&add_login, OPEN);
    admin.ok(&format!("{add_login} requirepass pw"));
    admin.send("CONFIG SET requirepass \"\"\r\n");
    assert!(crate::words(&admin.read()).contains(OPEN));
    relay.connect().refused("PING", "NOAUTH");

    admin.ok("ACL SETUSER default nopass").ok(&add_login);
    relay.connect().check("PING", "+PONG\r\n");

    let files = [("acl", &b"user default on >pw +@all"[..])];
    let relay = Server::start_with_files(&files, &["--upstream", &url("x@"), "--aclfile", "acl"]);
    fs::write(relay.path("acl"), "user ann on >pw +@all").unwrap();
    relay.connect().ok("AUTH pw").refused("ACL LOAD", OPEN);
    relay.connect().refused("PING", "NOAUTH");
}
