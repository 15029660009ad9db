//! Logging in, rules, and what happens to those who lose access.

use crate::common::{Connection, Server, Value, message};

const SHA256_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

fn log_in(server: &Server, user: &str) -> Connection {
    let mut client = server.connect();
    client.ok(&format!("AUTH {user} any"));
    client
}

#[test]
fn a_password_keeps_out_all_but_greetings() {
    let server = Server::start(&["--requirepass", "hunter2", "--loglevel", "debug"]);
    let mut client = server.connect();
    client.check("SUBSCRIBE c", "-NOAUTH Authentication required.\r\n");
    client
        .refused("HELLO 3", "NOAUTH HELLO must")
        .refused("AUTH hunter22", "WRONGPASS");
    client
        .ok("AUTH hunter2")
        .refused("AUTH default wrong", "WRONGPASS")
        .expect_quiet();
    client
        .check("RESET", "+RESET\r\n")
        .refused("PING", "NOAUTH");
    assert_eq!(
        client
            .call("HELLO 3 AUTH default hunter2")
            .get("proto")
            .integer(),
        3
    );
    client
        .refused("ACL SETUSER u >hunter2 x", "Syntax error")
        .ok("CONFIG SET requirepass hunter2");
    assert!(!server.log().contains("hunter2"));
}

#[test]
fn requirepass_is_the_password_of_the_default_user() {
    let server = Server::start(&[]);
    let mut admin = server.connect();
    admin
        .refused("AUTH abc", "without any password configured")
        .ok("ACL SETUSER default >old");
    admin.ok("CONFIG SET requirepass abc");
    assert_eq!(
        admin.call("ACL GETUSER default").get("passwords").texts(),
        [SHA256_OF_ABC]
    );
    let mut waiting = server.connect();
    waiting
        .refused("AUTH old", "WRONGPASS")
        .refused("PING", "NOAUTH");

    admin
        .ok("ACL SETUSER default nopass")
        .ok("CONFIG SET requirepass abc");
    server.connect().refused("PING", "NOAUTH").ok("AUTH abc");
    admin.ok("CONFIG SET requirepass ''");
    waiting.expect_quiet();
}

#[test]
fn repeating_an_empty_requirepass_does_not_open_the_server() {
    let server = Server::start(&[]);
    server
        .connect()
        .ok("ACL SETUSER default >abc")
        .ok("CONFIG SET requirepass ''");
    server.connect().refused("PING", "NOAUTH");
}

#[test]
fn a_declaration_of_the_default_user_wins_over_requirepass_with_a_warning() {
    let server = Server::start(&[
        "--requirepass",
        "a",
        "--user",
        "default",
        "on",
        ">b",
        "+@all",
    ]);
    let mut client = server.connect();
    client
        .refused("AUTH a", "WRONGPASS")
        .ok("AUTH b")
        .refused("PUBLISH c x", "NOPERM");
    server.await_log("'requirepass' has no effect");
}

#[test]
fn rules_decide_commands_and_channels() {
    let cases = [
        ("+@all", "PUBLISH a x", false),
        ("+@all &a*", "PUBLISH ab x", true),
        ("+@all &a*", "SPUBLISH b x", false),
        ("+@all &a*", "SUBSCRIBE a b", false),
        ("+@all &a*", "PSUBSCRIBE a*", true),
        ("+@all &a*", "PSUBSCRIBE ab*", false),
        ("+@all", "UNSUBSCRIBE a", true),
        ("+@pubsub -publish &*", "PUBLISH a x", false),
        ("+client -client|id", "CLIENT GETNAME", true),
        ("+client -client|id", "CLIENT ID", false),
        ("+@all -@dangerous ~* +get +@set", "INFO", false),
        ("+select|1", "SELECT 1", true),
        ("+select|1", "SELECT 2", false),
        ("+subscribe &a (+publish &b)", "PUBLISH b x", true),
        ("+subscribe &a (+publish &b)", "PUBLISH a x", false),
        ("+subscribe &a (+subscribe &b)", "SUBSCRIBE a b", false),
        ("-@all", "HELLO", true),
    ];
    let server = Server::start(&[]);
    let mut admin = server.connect();
    for (rules, line, allowed) in cases {
        admin.ok(&format!("ACL SETUSER u reset on nopass {rules}"));
        let foretold = admin.call(&format!("ACL DRYRUN u {line}")).text() == "OK";
        let ran = !log_in(&server, "u")
            .call(line)
            .to_string()
            .starts_with("-NOPERM");
        assert_eq!((foretold, ran), (allowed, allowed), "{rules}: {line}");
    }
}

#[test]
fn users_are_set_whole_or_not_at_all_and_show_as_in_redis() {
    let server = Server::start(&[]);
    let mut admin = server.connect();
    admin.ok("ACL SETUSER a on >abc ~* &news.* +@all -@dangerous +get (+publish &x)");
    admin.check(
        "ACL SETUSER a off x",
        "-ERR Error in ACL SETUSER modifier 'x': Syntax error\r\n",
    );
    admin.refused("ACL SETUSER b on +pubilsh", "Unknown command");
    let line = format!(
        "user a on sanitize-payload #{SHA256_OF_ABC} ~* resetchannels &news.* +@all -@dangerous \
         +get (resetchannels &x -@all +publish)"
    );
    let default = "user default on nopass sanitize-payload ~* &* +@all";
    assert_eq!(admin.call("ACL LIST").texts(), [&line, default]);
    assert_eq!(admin.call("ACL USERS").texts(), ["a", "default"]);
    assert_eq!(admin.call("ACL GETUSER b"), Value::Null);
    assert_eq!(
        admin.call("ACL CAT transaction").texts(),
        ["multi", "exec", "discard", "watch", "unwatch"]
    );
    admin
        .refused("ACL DELUSER a default", "cannot be removed")
        .ok("AUTH a abc");
    admin.check("ACL WHOAMI", "$1\r\na\r\n");
}

#[test]
fn genpass_gives_fresh_hex_digits() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let [first, second] = [(); 2].map(|()| client.call("ACL GENPASS"));
    assert!(
        first != second && hex::decode(first.text()).unwrap().len() == 32,
        "{first}"
    );
    assert_eq!(client.call("ACL GENPASS 9").text().len(), 3);
    client
        .refused("ACL GENPASS 4097", "up to 4096")
        .refused("ACL GENPASS 0", "up to 4096");
}

#[test]
fn only_subscribers_who_lose_a_channel_are_closed() {
    let cases = [
        ("SUBSCRIBE xy", "resetchannels &x*", false),
        ("SUBSCRIBE xy xyz", "resetchannels &xy", true),
        ("SSUBSCRIBE xy", "resetchannels", true),
        ("PSUBSCRIBE xy*", "resetchannels &x*", true),
        ("PSUBSCRIBE xy*", "resetchannels allchannels", false),
        ("SUBSCRIBE z", "clearselectors", true),
        ("SUBSCRIBE z", "resetchannels", false),
        ("SUBSCRIBE xy", "RESET", true),
        ("SUBSCRIBE xy", "off -@all +ping", false),
    ];
    let server = Server::start(&[]);
    let (mut admin, mut other_user) = (server.connect(), server.subscriber("SUBSCRIBE q"));
    for (line, rules, closed) in cases {
        println!("{line}, then {rules}");
        admin.ok("ACL SETUSER u reset on nopass +@all &xy* (+subscribe &z)");
        let (mut subscriber, mut idle) = (log_in(&server, "u"), log_in(&server, "u"));
        subscriber.join(line);
        admin.ok(&format!("ACL SETUSER u {rules}"));
        if closed {
            subscriber.expect_closed();
        } else {
            subscriber.expect_quiet();
        }
        idle.ok("QUIT");
    }
    other_user.expect_quiet();
}

#[test]
fn a_revocation_holds_for_the_very_next_message() {
    let server = Server::start(&["--user", "u", "on", "nopass", "+@all", "&c"]);
    let (mut admin, mut subscriber) = (server.connect(), log_in(&server, "u"));
    admin.ok("ACL SETUSER u +@all");
    subscriber.join("SUBSCRIBE c");
    admin.check("PUBLISH c before", ":1\r\n");
    subscriber.expect(message("c", "before"));
    admin.check(
        "ACL SETUSER u resetchannels\r\nPUBLISH c after",
        "+OK\r\n:0\r\n",
    );
    subscriber.expect_closed();
}

#[test]
fn deleting_a_user_closes_its_connections_and_answers_the_caller_first() {
    let server = Server::start(&["--user", "u", "on", "nopass", "+@all"]);
    let (mut caller, mut other) = (log_in(&server, "u"), log_in(&server, "u"));
    caller
        .check("ACL DELUSER u nobody\r\nPING", ":1\r\n")
        .expect_closed();
    other.expect_closed();
    server.connect().refused("AUTH u any", "WRONGPASS");
}

#[test]
fn refusals_are_counted_and_logged_newest_first() {
    let server = Server::start(&["--user", "u", "on", "nopass", "+publish"]);
    let (mut admin, mut client) = (server.connect(), log_in(&server, "u"));
    client.check(
        "PING",
        "-NOPERM User u has no permissions to run the 'ping' command\r\n",
    );
    client.check(
        "PUBLISH c x",
        "-NOPERM No permissions to access a channel\r\n",
    );
    client
        .refused("AUTH v x", "WRONGPASS")
        .refused("PING", "NOPERM");
    admin.call("ACL DRYRUN u time");
    let summary = |entry: &Value| {
        ["count", "reason", "object", "username"]
            .map(|key| entry.get(key).to_string())
            .join(" ")
    };
    let entries = Vec::from_iter(admin.call("ACL LOG").list().iter().map(summary));
    assert_eq!(
        entries,
        ["2 command ping u", "1 auth AUTH v", "1 channel c u"]
    );
    let counters = ["auth", "cmd", "channel", "key"].map(|of| format!("acl_access_denied_{of}"));
    assert_eq!(counters.map(|name| admin.count(&name)), [1, 2, 1, 0]);
    admin.ok("ACL LOG RESET").check("ACL LOG", "*0\r\n");
}
