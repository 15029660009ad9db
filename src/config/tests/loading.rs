//! Files and flags.

use std::ffi::OsString;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Files, differences, start, value};
use crate::config::{Invocation, from_args, from_bytes};

const FULL_REDIS: &str = include_str!("../../../tests/fixtures/config/cache-server.conf");

fn refusal(text: &str) -> String {
    from_bytes(text.as_bytes()).expect_err(text).to_string()
}

#[test]
fn a_file_for_a_full_redis_loads() {
    let config = from_bytes(FULL_REDIS.as_bytes()).unwrap();
    assert_eq!(
        (config.port, config.timeout, config.maxmemory),
        (6380, 30, 2 << 30)
    );
    assert_eq!(config.logfile, Some("/var/log/cache/the server.log".into()));
    assert_eq!(config.requirepass, b"Open Sesame");
    let bind = Vec::from_iter(config.bind.iter().map(|to| (&to.host[..], to.optional)));
    assert_eq!(bind, [("127.0.0.1", false), ("::1", true)]);
    let limits = config.output_limits;
    assert_eq!(
        (limits.normal.hard, limits.pubsub.soft_seconds),
        (1 << 20, 90)
    );
    assert_eq!(config.renames[0].words, [&b"FLUSHALL"[..], b""]);
    assert_eq!(
        config.users[0].words.join(&b' '),
        b"Reader on >Secret &news.* +subscribe"
    );
    assert_eq!(value(&config, "save"), "900 1 300 10");
    assert_eq!(value(&config, "auto-aof-rewrite-min-size"), "67108864");
    assert_eq!(
        config.ignored().join(" "),
        "appendfilename appendonly auto-aof-rewrite-min-size io-threads-do-reads \
         list-max-listpack-size maxmemory-policy oom-score-adj-values replica-read-only save"
    );
}

#[test]
fn a_file_loads_the_same_however_it_was_saved() {
    let each_line = |edit: fn(&str, &str) -> String| {
        let edit = |line: &str| {
            line.split_once(' ')
                .map_or(line.into(), |(a, b)| edit(a, b))
        };
        Vec::from_iter(FULL_REDIS.lines().map(edit))
            .join("\n")
            .into_bytes()
    };
    let variants = [
        ("CRLF", FULL_REDIS.replace('\n', "\r\n").into_bytes()),
        ("CR", FULL_REDIS.replace('\n', "\r").into_bytes()),
        (
            "byte-order mark",
            format!("\u{feff}{FULL_REDIS}").into_bytes(),
        ),
        (
            "joined files",
            FULL_REDIS.replace("\nport", "\n\u{feff}port").into_bytes(),
        ),
        (
            "Latin-1 comment",
            [b"# caf\xe9\n", FULL_REDIS.as_bytes()].concat(),
        ),
        (
            "tabs",
            each_line(|name, rest| format!("\t{name}\t\t{rest} \t")),
        ),
        (
            "upper case",
            each_line(|name, rest| format!("{} {rest}", name.to_uppercase())),
        ),
    ];
    let clean = from_bytes(FULL_REDIS.as_bytes()).unwrap();
    for (variant, text) in variants {
        let config = from_bytes(&text).expect(variant);
        assert_eq!(differences(&config, &clean), [""; 0], "{variant}");
        assert_eq!(config.users[0].words, clean.users[0].words, "{variant}");
    }
}

#[test]
fn an_error_gives_the_file_the_line_and_the_reason() {
    let files = Files::new(&[
        ("main.conf", "include DIR/a.conf"),
        ("a.conf", "\r\n\r\nport \x1b"),
    ]);
    assert_eq!(
        files
            .load()
            .unwrap_err()
            .to_string()
            .replace(&files.dir(), "DIR"),
        "*** FATAL CONFIG FILE ERROR ***\nReading DIR/a.conf, at line 3\n>>> 'port \\x1b'\n\
         argument couldn't be parsed into an integer"
    );
}

#[test]
fn a_bad_line_is_refused_with_its_cause() {
    let cases = [
        ("nope 1", "no setting has this name"),
        ("timeout", "wrong number of arguments"),
        ("timeout 5 # seconds", "a comment needs a line of its own"),
        ("bind 127.0.0.1 #local", "a comment needs a line of its own"),
        ("bind 127.0.0.1,::1", "with spaces between"),
        ("timeout=5", "only a space goes between"),
        ("timeout = 5", "only a space goes between"),
        ("timeout\u{a0}5", "no-break space"),
        ("logfile \"open", "Unbalanced quotes"),
        ("#\0 \0a\0", "UTF-16"),
        ("unixsocketperm 999", "octal"),
        ("tls-protocols SSLv3", "TLSv1.2, TLSv1.3"),
        ("user a on\nuser a off", "Duplicate user 'a'"),
        ("rename-command a", "wrong number of arguments"),
        ("appendonly maybe", "'yes' or 'no'"),
        ("replicaof localhost 6379", "cannot be a replica"),
        ("SLAVEOF localhost 6379", "cannot be a replica"),
        ("cluster-enabled yes", "cannot join a cluster"),
        ("loadmodule a.so", "cannot load modules"),
        ("sentinel monitor m localhost 6379 2", "Sentinel"),
        ("notify-keyspace-events Ex", "no keys"),
        ("tls-auth-clients-user email", "CN, off"),
        ("unixsocketgroup redis", "socket's group"),
        ("include other.conf", "not allowed here"),
    ];
    for (text, cause) in cases {
        assert!(refusal(text).contains(cause), "{text:?}: {}", refusal(text));
    }
    assert!(
        from_bytes(b"replicaof NO ONE\ncluster-enabled No")
            .unwrap()
            .ignored()
            .is_empty()
    );
}

#[test]
fn secrets_stay_out_of_errors_and_debug_output() {
    let lines = [
        "requirepass hunter2 extra",
        "requirepass \"hunter2",
        "requirepass=hunter2",
        "requirpass hunter2",
        "\"masterauth\" hunter2 extra",
        "tls-key-file-pass hunter2 extra",
        "user a on\nuser a >hunter2",
        "rename-command CONFIG hunter2 extra",
    ];
    for line in lines {
        assert!(!refusal(line).contains("hunter2"), "{}", refusal(line));
    }
    for flag in ["--requirepass=hunter2", "--requirepass hunter2 extra"] {
        assert!(
            !start(&[flag]).unwrap_err().to_string().contains("hunter2"),
            "{flag}"
        );
    }
    let config = from_bytes(b"requirepass hunter2\nuser a >hunter2\nport 1").unwrap();
    assert_eq!(format!("{config:?}"), "Config { port: 1, .. }");
}

#[test]
fn flags_take_their_words_as_in_redis() {
    let cases: [(&[&str], &str, &str); 9] = [
        (&["--timeout", "7", "--TIMEOUT", "80"], "timeout", "80"),
        (&["--timeout 5", "--port", "1"], "timeout", "5"),
        (&["--requirepass", "--help"], "requirepass", "--help"),
        (&["--requirepass", "a \"b"], "requirepass", "a \"b"),
        (&["--save", "--port", "1"], "save", ""),
        (&["--save", "", "--appendonly", "no"], "save", ""),
        (&["--bind", "127.0.0.1", "-::1"], "bind", "127.0.0.1 -::1"),
        (&["--bind", "127.0.0.1 -::1"], "bind", "127.0.0.1 -::1"),
        (
            &["--slowlog-log-slower-than", "-1"],
            "slowlog-log-slower-than",
            "-1",
        ),
    ];
    for (args, name, expected) in cases {
        assert_eq!(value(&start(args).unwrap(), name), expected, "{args:?}");
    }
    assert!(matches!(
        from_args(["-h"].map(OsString::from)),
        Ok(Invocation::Help)
    ));
    assert!(matches!(
        from_args(["--version"].map(OsString::from)),
        Ok(Invocation::Version)
    ));
}

#[test]
fn a_bad_argument_gets_one_line() {
    let cases: [(&[&str], &str); 6] = [
        (
            &["--port", "x"],
            "Bad argument '--port': argument couldn't be parsed into an integer",
        ),
        (
            &["--port"],
            "Bad argument '--port': wrong number of arguments",
        ),
        (
            &["--no\npe", "1"],
            "Bad argument '--no\\npe': Bad directive",
        ),
        (&["-p", "1"], "Bad argument '-p': expected --name value"),
        (
            &["--dir", "/dev/null"],
            "Bad argument '--dir': Not a directory",
        ),
        (
            &["/no/such\n.conf"],
            "Can't open config file \"/no/such\\n.conf\": No such file",
        ),
    ];
    for (args, expected) in cases {
        let error = start(args).unwrap_err().to_string();
        assert!(
            error.starts_with(expected) && !error.contains('\n'),
            "{error}"
        );
    }
}

#[test]
fn includes_are_read_in_place_and_flags_come_last() {
    let main = "port 1\ndir DIR/odd[1]\ninclude *.conf\ninclude none*\ndatabases 1\nmaxclients 1";
    let files = Files::new(&[
        ("main.conf", main),
        ("odd[1]/a.conf", "port 2\ntimeout 2\ndatabases 2"),
        ("odd[1]/b.conf", "timeout 3"),
        ("odd[1]/.#b.conf", "left by an editor"),
    ]);
    let config = start(&[
        files.path("main.conf").to_str().unwrap(),
        "--maxclients",
        "4",
    ])
    .unwrap();
    assert_eq!(
        (
            config.port,
            config.timeout,
            config.databases,
            config.maxclients
        ),
        (2, 3, 1, 4)
    );
    assert_eq!(
        (config.dir, config.file),
        (files.path("odd[1]"), Some(files.path("main.conf")))
    );
}

#[test]
fn includes_that_never_end_or_are_missing_are_refused() {
    let cases = [
        ("include DIR/main.conf", "includes itself"),
        ("include DIR/*.conf", "includes itself"),
        ("include DIR/missing.conf", "No such file"),
        ("include DIR/0", "nest more than 16 deep"),
        ("include DIR/4", "more than 10000 files"),
    ];
    let chain = Vec::from_iter((0..=19).map(|link| {
        let copies = if link < 19 { 2 } else { 0 };
        (
            link.to_string(),
            format!("include DIR/{}\n", link + 1).repeat(copies),
        )
    }));
    for (main, cause) in cases {
        let mut files = vec![("main.conf", main)];
        files.extend(chain.iter().map(|(name, text)| (&name[..], &text[..])));
        let error = Files::new(&files).load().unwrap_err().to_string();
        assert!(error.contains(cause), "{main}: {error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_damaged_file_loads_or_gives_four_printable_lines(
        damage in prop::collection::vec((0..FULL_REDIS.len(), any::<u8>()), 1..6),
    ) {
        let mut text = FULL_REDIS.as_bytes().to_vec();
        damage.into_iter().for_each(|(at, byte)| text[at] = byte);
        if let Err(error) = from_bytes(&text) {
            let printable = |line: &str| line.bytes().all(|byte| (b' '..=b'~').contains(&byte));
            prop_assert_eq!(Vec::from_iter(error.to_string().lines().map(printable)), [true; 4]);
        }
    }
}
