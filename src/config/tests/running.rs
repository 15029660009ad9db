//! CONFIG GET and CONFIG SET. The expected texts are those of Redis 8.8.

use super::{Files, set, value};
use crate::config::{Config, TlsVersion, is_secret};

#[test]
fn get_ignores_case_echoes_exact_names_and_never_repeats() {
    let cases = [
        ("MAXCLIENTS maxclients maxcl*", "MAXCLIENTS"),
        ("maxcl* MAXCLIENTS", "maxclients"),
        ("[L-M]AXCLIENT?", "maxclients"),
        ("timeout time* TCP-*", "timeout tcp-backlog tcp-keepalive"),
        ("*-read-only", "replica-read-only slave-read-only"),
        ("watchdog-period", "watchdog-period"),
        ("watchdog* max\\clients nope include", ""),
    ];
    for (patterns, expected) in cases {
        let found = Config::default().get(&Vec::from_iter(patterns.split(' ').map(str::as_bytes)));
        let names = Vec::from_iter(found.into_iter().map(|(name, _)| name)).join(&b' ');
        assert_eq!(names, expected.as_bytes(), "{patterns}");
    }
}

#[test]
fn values_are_shown_in_their_plain_form() {
    let cases = [
        ("loglevel", "WARNING", "warning"),
        ("protected-mode", "NO", "no"),
        ("proto-max-bulk-len", "2000k", "2000000"),
        ("proto-max-bulk-len", "1Gb", "1073741824"),
        ("maxmemory", "010b", "10"),
        ("maxmemory-clients", "10%", "10%"),
        ("maxmemory-clients", "0%", "0"),
        ("shutdown-on-sigint", "default now NOSAVE", "nosave now"),
        (
            "latency-tracking-info-percentiles",
            "0 99.123456789 1e2",
            "0 99.123457 100",
        ),
        ("bind", "", ""),
        ("save", "1 2", "1 2"),
        ("maxmemory-policy", "allkeys-lru", "allkeys-lru"),
        (
            "client-output-buffer-limit",
            "NORMAL 1 2k 3 replica 4 5 6",
            "normal 1 2000 3 slave 4 5 6 pubsub 33554432 8388608 60",
        ),
    ];
    for (name, text, shown) in cases {
        assert_eq!(
            value(&set(&Config::default(), &[(name, text)]).unwrap(), name),
            shown
        );
    }
}

#[test]
fn bad_values_are_refused_with_a_reason() {
    let not_integer = "argument couldn't be parsed into an integer";
    let too_small = "argument must be between 1048576 and 9223372036854775807 inclusive";
    let cases = [
        ("timeout", "", not_integer),
        ("timeout", "010", not_integer),
        ("timeout", "+1", not_integer),
        ("timeout", "-0", not_integer),
        (
            "timeout",
            "2147483648",
            "argument must be between 0 and 2147483647 inclusive",
        ),
        ("hz", "x", not_integer),
        ("proto-max-bulk-len", "1m", too_small),
        ("proto-max-bulk-len", "17179869185gb", too_small),
        (
            "proto-max-bulk-len",
            "1.5mb",
            "argument must be a memory value",
        ),
        (
            "maxmemory-clients",
            "101%",
            "percentage argument must be less or equal to 100",
        ),
        ("protected-mode", "1", "argument must be 'yes' or 'no'"),
        (
            "tls-auth-clients",
            "x",
            "argument(s) must be one of the following: no, yes, optional",
        ),
        ("save", "1 2 3", "Invalid save parameters"),
        ("databases", "1", "can't set immutable config"),
        ("cluster-enabled", "yes", "can't set immutable config"),
        (
            "notify-keyspace-events",
            "KEA",
            "aecast has no keys, so no event would ever come",
        ),
        (
            "client-output-buffer-limit",
            "pubsub 1 2",
            "Wrong number of arguments in buffer limit configuration.",
        ),
        (
            "client-output-buffer-limit",
            "pubsub 1 2 -3",
            "Error in hard, soft or soft_seconds setting in buffer limit configuration.",
        ),
    ];
    for (name, text, why) in cases {
        let expected = format!("CONFIG SET failed (possibly related to argument '{name}') - {why}");
        assert_eq!(
            set(&Config::default(), &[(name, text)]).unwrap_err(),
            expected,
            "{text:?}"
        );
    }
}

#[test]
fn names_are_judged_before_values() {
    let refusal = |pairs| set(&Config::default(), pairs).unwrap_err();
    assert_eq!(
        refusal(&[("timeout", "x"), ("no\r\npe\0hidden", "1")]),
        "Unknown option or number of arguments for CONFIG SET - 'no  pe'"
    );
    assert!(
        refusal(&[("timeout", "x"), ("TIMEOUT", "2")])
            .ends_with("'TIMEOUT') - duplicate parameter")
    );
    assert!(refusal(&[("port", "1"), ("TimeOut", "x")]).contains("'timeout'"));
}

#[test]
fn dir_is_protected_and_moves_from_where_it_is() {
    let files = Files::new(&[("main.conf", "dir DIR/a"), ("a/file", ""), ("b/file", "")]);
    let config = files.load().unwrap();
    let refusal = config.with(&[(b"dir", b"../b")], false).unwrap_err();
    assert!(refusal.ends_with(b"can't set protected config"));
    assert_eq!(
        set(&config, &[("dir", "../b")]).unwrap().dir,
        files.path("b")
    );
    assert!(
        set(&config, &[("dir", "file")])
            .unwrap_err()
            .contains("Not a directory")
    );
}

#[test]
fn spellings_reach_the_fields_that_the_server_reads() {
    let pairs = [
        ("tls-protocols", "tlsv1.1 TLSv1.3"),
        ("shutdown-on-sigterm", "force now"),
    ];
    let config = set(&Config::default(), &pairs).unwrap();
    assert_eq!(config.tls.versions, [TlsVersion::V1_1, TlsVersion::V1_3]);
    assert_eq!(
        (
            config.shutdown_on_sigterm_now,
            config.shutdown_on_sigint_now
        ),
        (true, false)
    );
    let bind = Vec::from_iter(config.bind.iter().map(|to| (&to.host[..], to.optional)));
    assert_eq!(bind, [("0.0.0.0", false), ("::", true)]);
}

#[test]
fn the_memory_for_clients_is_a_size_or_a_share() {
    let cases = [
        ("0", "50%", 0),
        ("4mb", "50%", 2 << 20),
        ("0", "1mb", 1 << 20),
        ("0", "1", 1 << 17),
    ];
    for (total, clients, bytes) in cases {
        let pairs = [("maxmemory", total), ("maxmemory-clients", clients)];
        assert_eq!(
            set(&Config::default(), &pairs)
                .unwrap()
                .maxmemory_clients_bytes(),
            bytes
        );
    }
}

#[test]
fn secrets_are_known_by_any_name() {
    let names = [
        "RequirePass",
        "masterauth",
        "primaryauth",
        "tls-key-file-pass",
        "port",
        "nope",
    ];
    assert_eq!(
        names.map(|name| is_secret(name.as_bytes())),
        [true, true, true, true, false, false]
    );
}
