//! URLs, passwords, and upstreams that must not be used.

use std::fs;

use crate::common::tls::Identity;
use crate::common::{Server, eventually, free_port, refused_start};
use crate::mock::Mock;
use crate::{Script, pair, relay_to, wait_for, words};

/// Lets a relay that has a login at its upstream start without a password of its own.
const OPEN: [&str; 7] = ["--user", "default", "on", "nopass", "~*", "&*", "+@all"];

fn open_relay(url: &str) -> Server {
    Server::start(&[&["--upstream", url], &OPEN[..]].concat())
}

#[test]
fn a_bad_url_stops_the_start_and_is_not_repeated() {
    let cases = [
        ("http://:hunter2@127.0.0.1", "scheme"),
        ("hunter2@127.0.0.1:6379", "bad URL"),
        ("localhost:6379", "scheme"),
        ("redis://", "no host"),
        ("redis://:hunter2@127.0.0.1:70000", "port"),
        ("redis://:hunter2@127.0.0.1:0", "port"),
        ("redis://me:12/hunter2@127.0.0.1", "percent-encode"),
        ("redis://me:12#hunter2@127.0.0.1", "percent-encode"),
        ("redis://:hunter2@localhost,localhost", "spaces between"),
        (
            "redis://:hunter2@127.0.0.1 rediss://127.0.0.1",
            "all redis://",
        ),
        (
            "redis://:hunter2@127.0.0.1 redis://:other@127.0.0.1",
            "must not differ",
        ),
    ];
    for (url, reason) in cases {
        let file = format!("upstream {url}\n");
        let by_file = refused_start(&[("a.conf", file.as_bytes())], &["a.conf"]);
        for output in [by_file, refused_start(&[], &["--upstream", url])] {
            assert!(
                output.contains(reason) && !output.contains("hunter2"),
                "{url}: {output}"
            );
        }
    }
    let url = "redis://:hunter2@127.0.0.1";
    for line in [
        format!("relay-from {url}"),
        url.into(),
        format!("upstream \"{url}"),
    ] {
        assert!(!refused_start(&[("a.conf", line.as_bytes())], &["a.conf"]).contains("hunter2"));
    }
    for argument in [url, &format!("--upstream={url}")] {
        assert!(!refused_start(&[], &[argument]).contains("hunter2"));
    }
    let missing = [
        "--upstream",
        "rediss://127.0.0.1",
        "--upstream-tls-ca-cert-file",
        "none.pem",
    ];
    assert!(refused_start(&[], &missing).contains("upstream-tls-ca-cert-file"));
}

#[test]
fn the_password_is_sent_upstream_and_shown_nowhere() {
    let mock = Mock::new();
    let url = format!("redis://me:hunter2%21@localhost:{}/0", mock.port);
    let flags = [
        "a.conf",
        "--upstream",
        &url,
        "--upstream-loss",
        "keep",
        "--loglevel",
        "debug",
        "--slowlog-log-slower-than",
        "0",
    ];
    let relay = Server::start_with_files(&[("a.conf", b"")], &[&flags[..], &OPEN].concat());
    let mut link = mock.accept();
    let hello = link.next();
    assert!(
        hello.starts_with("HELLO 3 AUTH me hunter2! SETNAME "),
        "{hello}"
    );
    link.gets("CONFIG GET proto-max-bulk-len");
    link.reply(&format!("-ERR unknown command, with args: {hello}"));

    let mut client = relay.connect();
    let change = format!("CONFIG SET upstream {url}");
    let questions = [
        "PUBLISH a b",
        "INFO all",
        "CONFIG GET *",
        &change,
        "SLOWLOG GET",
    ];
    let answers = questions
        .map(|question| words(&client.call(question)))
        .concat()
        + &relay.log();
    assert!(answers.contains("refuses HELLO 3") && answers.contains("upstream redis://localhost:"));
    assert!(!answers.contains("hunter2"), "{answers}");
    client.say("CONFIG REWRITE").hear("OK");
    assert!(
        fs::read_to_string(relay.path("a.conf"))
            .unwrap()
            .contains(&url)
    );
}

#[test]
fn a_url_gives_the_login_as_in_redis_cli() {
    let cases = [
        ("redis://secret@", "AUTH default secret "),
        ("redis://:secret@", "AUTH default secret "),
        ("redis://me:@", "AUTH me  "),
        ("redis://a%3Ab@", "AUTH default a:b "),
        ("valkey://me:p:w@d@", "AUTH me p:w@d "),
        ("valkey://", ""),
    ];
    for (start, login) in cases {
        let mock = Mock::new();
        let _relay = open_relay(&format!("{start}127.0.0.1:{}", mock.port));
        let hello = mock.accept().next();
        let expected = format!("HELLO 3 {login}SETNAME");
        assert!(hello.starts_with(&expected), "{start}: {hello}");
    }
    let relay = Server::start(&[
        "--upstream",
        &format!("valkeys://127.0.0.1:{}", free_port()),
    ]);
    let shown = words(&relay.connect().call("CONFIG GET upstream"));
    assert!(shown.starts_with("upstream rediss://"), "{shown}");
}

#[test]
fn a_new_login_takes_over_a_working_link() {
    let upstream = Server::start(&[]);
    let mut admin = upstream.connect();
    admin
        .ok("ACL SETUSER old on >one +@all &*")
        .ok("ACL SETUSER new on >two +@all &*");
    let url = |login: &str| format!("redis://{login}@127.0.0.1:{}", upstream.port);
    let relay = open_relay(&url("old:one"));
    let mut listener = relay.subscriber("SUBSCRIBE a");
    let mut client = relay.connect();
    client.refused("CONFIG SET upstream redis://127.0.0.1:1", "immutable");

    client.ok(&format!("CONFIG SET upstream {}", url("new:wrong")));
    relay.await_log("it refuses the new login");
    client.ok(&format!("CONFIG SET upstream {}", url("new:two")));
    eventually("the link has the new user", || {
        admin.call("CLIENT LIST").text().contains("user=new")
    });
    admin.say("ACL DELUSER old; PUBLISH a 1").hear("1; 1");
    listener.hear("message a 1");

    admin.call("CLIENT KILL USER new");
    wait_for(&relay, "upstream_reconnects", "1");
}

#[test]
fn new_certificates_are_for_the_next_link_and_spare_the_present_one() {
    let (old, new) = (Identity::generate(), Identity::generate());
    let upstream = old.serve(&[]);
    let files = old.files();
    let url = format!("rediss://localhost:{}", upstream.port);
    let flags = format!(
        "--upstream {url} --upstream-tls-ca-cert-file ca \
         --upstream-tls-cert-file cert --upstream-tls-key-file key"
    );
    let relay = Server::start_with_files(
        &files.each_ref().map(|(name, text)| (*name, &text[..])),
        &Vec::from_iter(flags.split(' ').chain(OPEN)),
    );
    let mut listener = relay.subscriber("SUBSCRIBE a");
    let (mut client, mut admin) = (relay.connect(), upstream.connect_unix("socket"));
    client.refused("CONFIG SET upstream-tls-key-file none", "none");

    for (name, text) in new.files() {
        fs::write(upstream.path(name), &text).unwrap();
        fs::write(relay.path(name), &text).unwrap();
    }
    admin.ok("CONFIG SET tls-cert-file cert");
    client.ok("CONFIG SET upstream-tls-cert-file cert");
    client.say("PUBLISH a 1").hear("1");
    listener.hear("message a 1");
    admin.call("CLIENT KILL TYPE pubsub");
    wait_for(&relay, "upstream_reconnects", "1");
}

#[test]
fn a_server_that_reaches_itself_exits() {
    for password in ["", "secret"] {
        let port = free_port();
        let flags = [
            "--upstream",
            &format!("redis://localhost:{port}"),
            "--requirepass",
            password,
        ];
        let mut relay = Server::spawn(&[], &flags, port);
        assert_eq!(relay.exit_status().code(), Some(1));
        let log = relay.log();
        assert!(
            log.contains("it is this server itself") || log.contains("Address"),
            "{log}"
        );
    }
}

#[test]
fn relays_can_be_chained_but_only_to_one_that_is_linked() {
    let (upstream, middle) = pair(&[]);
    let edge = relay_to(middle.port, &[]);
    let mut listener = edge.connect();
    listener
        .say("PSUBSCRIBE a* *")
        .hear("psubscribe a* 1; psubscribe * 2");
    edge.connect().say("PUBLISH a 1").hear("2");
    upstream.connect().say("PUBLISH b 2").hear("1");
    listener.hear("pmessage a* a 1; pmessage * a 1; pmessage * b 2");

    drop(upstream);
    listener.expect_closed();
    let refusal = format!(
        "127.0.0.1:{}: it is a relay whose own upstream is down",
        middle.port
    );
    wait_for(&edge, "upstream_last_error", &refusal);
}

#[test]
fn only_a_relay_has_an_upstream_section() {
    let (upstream, relay) = pair(&[]);
    assert!(
        !upstream
            .connect()
            .call("INFO all")
            .text()
            .contains("pstream")
    );
    let mut client = relay.connect();
    assert!(
        client
            .call("INFO")
            .text()
            .contains("# Upstream\r\nupstream_state:up\r\n")
    );
    assert_eq!(
        client.info("upstream_address"),
        format!("127.0.0.1:{}", upstream.port)
    );
}
