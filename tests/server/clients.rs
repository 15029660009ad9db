//! The CLIENT family, MONITOR and `timeout`.

use crate::common::{Server, eventually, message, request};

#[test]
fn client_list_describes_each_connection() {
    let server = Server::start(&[]);
    let (mut admin, mut client) = (server.connect(), server.connect());
    client.call("HELLO 3 SETNAME worker");
    let (id, address) = (client.id(), client.stream().local_addr().unwrap());
    client
        .ok("CLIENT SETINFO LIB-NAME lib")
        .ok("CLIENT NO-EVICT ON")
        .ok("SELECT 2");
    client
        .join("SUBSCRIBE a b")
        .join("PSUBSCRIBE p")
        .join("SSUBSCRIBE s")
        .ok("MULTI");
    let expected = format!(
        "addr={address} laddr=127.0.0.1:{} name=worker flags=Pxe db=2 sub=2 psub=1 ssub=1 multi=0 \
         cmd=multi user=default resp=3 lib-name=lib",
        server.port
    );
    for (name, value) in expected.split(' ').flat_map(|field| field.split_once('=')) {
        assert_eq!(admin.client_field(id, name), value, "{name}");
    }
    let mut lines = |line| admin.call(line).text().lines().count();
    assert_eq!(
        ["CLIENT LIST", "CLIENT LIST TYPE pubsub", "CLIENT INFO"].map(&mut lines),
        [2, 1, 1]
    );

    client.check("RESET", "+RESET\r\n");
    let fields = ["name", "flags", "db", "sub", "resp", "lib-name"];
    assert_eq!(
        fields.map(|name| admin.client_field(id, name)),
        ["", "N", "0", "0", "2", "lib"]
    );
}

#[test]
fn a_name_has_at_most_64_kib() {
    let server = Server::start(&[]);
    let (mut client, name) = (server.connect(), "n".repeat(65_537));
    client
        .send(request(&["CLIENT", "SETNAME", &name[1..]]))
        .expect("+OK\r\n");
    client.send(request(&["CLIENT", "SETNAME", &name]));
    client.expect("-ERR Client names cannot be longer than 65536 bytes.\r\n");
}

#[test]
fn client_kill_closes_those_that_pass_every_filter() {
    let server = Server::start(&["--user", "u", "on", "nopass", "+@all", "&*"]);
    let (mut admin, mut spared) = (server.connect(), server.connect());
    spared.ok("AUTH u x");
    for filter in [
        "ID {id}",
        "ADDR {addr}",
        "TYPE pubsub",
        "USER u TYPE pubsub",
        "{addr}",
    ] {
        let mut victim = server.connect();
        let (id, address) = (
            victim.id().to_string(),
            victim.stream().local_addr().unwrap(),
        );
        victim.ok("AUTH u x").join("SUBSCRIBE c");
        let words = filter
            .replace("{id}", &id)
            .replace("{addr}", &address.to_string());
        let reply = if filter == "{addr}" {
            "+OK\r\n:0\r\n"
        } else {
            ":1\r\n:0\r\n"
        };
        admin.check(&format!("CLIENT KILL {words}\r\nPUBLISH c x"), reply);
        victim.expect_closed();
    }
    admin.refused("CLIENT KILL 127.0.0.1:0", "No such client");
    admin
        .check("CLIENT KILL MAXAGE 1000", ":0\r\n")
        .check("CLIENT KILL USER default", ":0\r\n");
    admin
        .check("CLIENT KILL USER default SKIPME no", ":1\r\n")
        .expect_closed();
    spared.expect_quiet();
}

#[test]
fn client_reply_silences_replies_and_errors_but_not_messages() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.check("CLIENT REPLY SKIP\r\nECHO a\r\nECHO b", "$1\r\nb\r\n");
    client
        .send("CLIENT REPLY OFF\r\nPING\r\nNOPE\r\n")
        .ok("CLIENT REPLY ON");
    client.send("CLIENT REPLY OFF\r\n").join("SUBSCRIBE c");
    server.connect().check("PUBLISH c m", ":1\r\n");
    client.expect(message("c", "m"));
}

#[test]
fn a_pause_holds_publishes_and_what_follows_them() {
    let server = Server::start(&[]);
    let [mut admin, mut publisher, mut deserter] = [(); 3].map(|()| server.connect());
    admin.ok("CLIENT PAUSE 600000 WRITE");
    let mut subscriber = server.subscriber("SUBSCRIBE c");
    publisher.check("ECHO a\r\nPUBLISH c held\r\nECHO b", "$1\r\na\r\n");
    deserter.send("PUBLISH c never\r\n");
    admin.await_info("blocked_clients", 2);
    drop(deserter);
    admin.await_info("blocked_clients", 1);
    subscriber.expect_quiet();

    admin.ok("CLIENT UNPAUSE");
    publisher.expect(":1\r\n$1\r\nb\r\n");
    subscriber.expect(message("c", "held")).expect_quiet();
}

#[test]
fn a_pause_of_everything_ends_by_itself() {
    let server = Server::start(&[]);
    let (mut client, started) = (server.connect(), std::time::Instant::now());
    client.refused(
        "CLIENT PAUSE 9223372036854775807",
        "timeout is out of range",
    );
    client.check("CLIENT PAUSE 200\r\nPING", "+OK\r\n+PONG\r\n");
    assert!(started.elapsed().as_millis() >= 200);
}

#[test]
fn a_monitor_sees_commands_but_no_secrets() {
    let server = Server::start(&[]);
    let (mut monitor, mut client) = (server.connect(), server.connect());
    monitor.ok("MONITOR");
    client
        .ok("SELECT 1")
        .ok("AUTH default pw")
        .ok("CONFIG SET timeout 0")
        .refused("ECHO", "number");
    client
        .ok("MULTI")
        .check("PUBLISH c \"a\\x00\\n\"", "+QUEUED\r\n")
        .call("EXEC");
    let origin = format!("[1 {}]", client.stream().local_addr().unwrap());
    for words in [
        r#""SELECT" "1""#,
        r#""AUTH" "(redacted)" "(redacted)""#,
        r#""MULTI""#,
        r#""PUBLISH" "c" "a\x00\n""#,
        r#""EXEC""#,
    ] {
        let line = monitor.read();
        assert_eq!(
            line.text().split_once(' ').unwrap().1,
            format!("{origin} {words}")
        );
    }
    monitor
        .refused("PUBLISH c x", "Replica can't")
        .check("RESET", "+RESET\r\n");
    client.expect_quiet();
    monitor.expect_quiet();
}

#[test]
fn a_monitor_is_shown_4_mib_of_a_command() {
    let server = Server::start(&[]);
    let mut monitor = server.connect();
    monitor.ok("MONITOR");
    server
        .connect()
        .send(request(&["PUBLISH", "c", &"x".repeat(5 << 20)]))
        .expect(":0\r\n");
    let (rest, _) = monitor.send("QUIT\r\n").read_to_end();
    let line = str::from_utf8(&rest).unwrap().lines().next().unwrap();
    assert!(line.len() >> 10 == 4096 && line.ends_with(" more bytes)\""));
}

#[test]
fn timeout_closes_idle_clients_but_not_listeners() {
    let server = Server::start(&["--timeout", "1"]);
    let [mut resp3, mut monitor] = [(); 2].map(|()| server.connect());
    resp3.call("HELLO 3");
    resp3.join("SSUBSCRIBE s");
    let mut resp2 = server.subscriber("PSUBSCRIBE *");
    let [mut in_multi, mut idle] = [(); 2].map(|()| server.connect());
    in_multi.ok("MULTI");
    monitor.ok("MONITOR");
    idle.expect_closed();
    in_multi.expect_closed();
    let mut admin = server.connect();
    let mut clients = || admin.call("CLIENT LIST").text().lines().count();
    eventually("three listeners are left beside the caller", || {
        clients() == 4
    });
    resp2.expect_quiet();
    resp3.expect_quiet();
}
