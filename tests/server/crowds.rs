//! What holds when work is too large for one turn: fan-outs, reviews, long checks and long names.

use crate::common::{Connection, Server, eventually, request};

fn names(prefix: &str, count: usize) -> Vec<String> {
    Vec::from_iter((0..count).map(|number| format!("{prefix}{number}")))
}

/// Subscribes a client that has no subscription yet.
fn subscribe(client: &mut Connection, verb: &str, names: &[String]) {
    client.send(request(&[&[verb.to_owned()], names].concat()));
    for (name, count) in names.iter().zip(1..) {
        let confirmation = client.read();
        assert_eq!(confirmation.list()[1].text(), name);
        assert_eq!(confirmation.list()[2].integer(), count);
    }
}

/// Clients with a pattern each, all of which match the channel `a`.
fn with_own_patterns(server: &Server, count: usize) -> Vec<Connection> {
    let subscriber = |number| server.subscriber(&format!("PSUBSCRIBE [a{number}]*"));
    Vec::from_iter((0..count).map(subscriber))
}

#[test]
fn a_round_ends_before_many_patterns_get_a_reader_cut() {
    let server = Server::start(&["--client-output-buffer-limit", "pubsub 256kb 0 0"]);
    let mut reader = server.connect();
    let patterns = Vec::from_iter((0..40).map(|number| format!("[a{number}]*")));
    subscribe(&mut reader, "PSUBSCRIBE", &patterns);
    // These are 8 KiB as requests and 330 KiB as messages, which the kernel takes unread.
    let mut publisher = server.connect();
    let publish = request(&["PUBLISH", "a", &"x".repeat(160)]);
    publisher.send(publish.repeat(40));
    publisher.expect(":40\r\n".repeat(40));
    for pattern in patterns.iter().cycle().take(40 * 40) {
        assert_eq!(reader.read().list()[1].text(), pattern);
    }
}

#[test]
fn publishers_wait_rather_than_pass_maxmemory_clients() {
    let server = Server::start(&["--maxmemory-clients", "512kb"]);
    let mut readers = with_own_patterns(&server, 100);
    let mut publisher = server.connect();
    let publish = request(&["PUBLISH", "a", &"x".repeat(150)]);
    publisher.send([publish.repeat(200), request(&["INFO", "memory"])].concat());
    publisher.expect(":100\r\n".repeat(200));
    let info = publisher.read();
    let held = info.text().split("mem_clients_normal:").nth(1).unwrap();
    let held: usize = held.lines().next().unwrap().parse().unwrap();
    assert!(held < 600 << 10, "{held} bytes were held");
    for reader in &mut readers {
        (0..200).for_each(|_| assert_eq!(reader.read().list()[2].text(), "a"));
    }
}

#[test]
fn a_transaction_cuts_clients_rather_than_pass_maxmemory_clients() {
    let server = Server::start(&["--maxmemory-clients", "512kb"]);
    let _readers = with_own_patterns(&server, 100);
    let mut publisher = server.connect();
    publisher.ok("MULTI");
    let publish = request(&["PUBLISH", "a", &"x".repeat(150)]);
    publisher.send([publish.repeat(200), request(&["INFO", "memory"])].concat());
    publisher.expect("+QUEUED\r\n".repeat(201));
    let replies = publisher.call("EXEC");
    let info = replies.list()[200].text();
    let held = info.split("mem_clients_normal:").nth(1).unwrap();
    let held: usize = held.lines().next().unwrap().parse().unwrap();
    assert!(held < 600 << 10, "{held} bytes were held");
    assert!((1..100).contains(&replies.list()[199].integer()));
}

/// Rules that no prefix tells apart, so that each is tried.
fn slow_rules() -> String {
    Vec::from_iter((0..100).map(|number| format!("&*:{number}:x"))).join(" ")
}

#[test]
fn a_subscriber_under_review_gets_no_message_that_it_has_lost_the_right_to() {
    let server = Server::start(&[]);
    let mut admin = server.connect();
    let rules = slow_rules();
    admin.ok(&format!(
        "ACL SETUSER app on nopass +@all {rules} &*:ok* &secret"
    ));
    let mut clients = Vec::from_iter((0..4).map(|_| server.connect()));
    for (client, last) in clients.iter_mut().zip(["a:ok", "a:ok", "a:ok", "secret"]) {
        client.ok("AUTH app any");
        let names = [names("a:ok:", 5000), vec![last.into()]].concat();
        subscribe(client, "SUBSCRIBE", &names);
    }
    let mut publisher = server.connect();
    // The transaction puts no time between the change and the first publish.
    for in_transaction in [false, true] {
        let change = format!("ACL SETUSER app resetchannels {rules} &*:ok*\r\n");
        if in_transaction {
            admin.send(format!("MULTI\r\n{change}PUBLISH secret early\r\nEXEC\r\n"));
            admin.expect("+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n+OK\r\n:0\r\n");
            continue;
        }
        admin.send(change + "PUBLISH secret late\r\n");
        eventually("the rules have changed", || {
            let user = publisher.call("ACL GETUSER app");
            !user.get("channels").text().contains("secret")
        });
        publisher.call("PUBLISH secret meanwhile");
        publisher.check("PUBLISH a:ok welcome", ":3\r\n");
        admin.expect("+OK\r\n:0\r\n");
    }
    assert_eq!(clients.pop().unwrap().read_to_end().0, b"");
    for client in &mut clients {
        assert_eq!(client.read().texts(), ["message", "a:ok", "welcome"]);
    }
}

#[test]
fn a_long_check_refuses_the_whole_command_or_none_of_it() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let rules = slow_rules();
    client.ok(&format!(
        "ACL SETUSER app on nopass +@all {rules} &*:a:* (+@all &*:b:*)"
    ));
    client.ok("AUTH app any");
    let verb = vec!["SUBSCRIBE".to_owned()];
    // Each selector allows one half, and neither allows both.
    let mixed = [verb, names("x:a:", 3000), names("x:b:", 3000)].concat();
    client.send(request(&mixed));
    client.expect("-NOPERM No permissions to access a channel\r\n");
    let log = client.call("ACL LOG");
    assert_eq!(log.list().len(), 1);
    assert_eq!(log.list()[0].get("object").text(), "x:b:0");
    assert_eq!(client.count("pubsub_channels"), 0);
    subscribe(&mut client, "SUBSCRIBE", &names("x:b:", 3000));
}

#[test]
fn every_event_of_a_large_client_is_announced_in_order() {
    let server = Server::start(&["--notify-pubsub-events", "yes"]);
    let mut listener = server.subscriber("PSUBSCRIBE __pubsub__:*");
    let patterns = Vec::from_iter((0..200).map(|number| format!("[_{number}]*")));
    let mut crowd = server.connect();
    subscribe(&mut crowd, "PSUBSCRIBE", &patterns);
    let channels = names("c", 1200);
    let mut client = server.connect();
    subscribe(&mut client, "SUBSCRIBE", &channels);
    drop(client);
    for event in ["__pubsub__:occupied", "__pubsub__:vacated"] {
        for channel in &channels {
            assert_eq!(listener.read().texts()[2..], [event, channel]);
        }
    }
}

#[test]
fn a_killed_crowd_leaves_nothing_behind() {
    let server = Server::start(&[]);
    let mut crowd = Vec::from_iter((0..20).map(|_| server.connect()));
    for (number, client) in crowd.iter_mut().enumerate() {
        subscribe(client, "SUBSCRIBE", &names(&format!("{number}:"), 900));
    }
    let mut admin = server.connect();
    admin.send("CLIENT KILL TYPE pubsub\r\nPUBLISH 19:899 late\r\n");
    admin
        .expect(":20\r\n:0\r\n")
        .await_info("pubsub_channels", 0);
    crowd.iter_mut().for_each(Connection::expect_closed);
}

#[test]
fn a_match_that_would_stall_the_server_is_refused() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let classes = |count: usize| format!("*{}c*", "[ab]".repeat(count));
    let too_long = "-ERR A pattern with ? or [ cannot be longer than 16384 bytes\r\n";
    client.send(request(&["PSUBSCRIBE", "fine*", &classes(5000)]));
    client.expect(too_long);
    client.send(request(&["PUBSUB", "CHANNELS", &classes(5000)]));
    client.expect(too_long).check("PUBSUB NUMPAT", ":0\r\n");

    let long_name = "a".repeat(1 << 20);
    let _plain = server.subscriber("PSUBSCRIBE a* *b*");
    client
        .send(request(&["PUBLISH", &long_name, "x"]))
        .expect(":1\r\n");
    let costly = server.subscriber(&format!("PSUBSCRIBE {}", classes(4000)));
    client.send(request(&["PUBLISH", &long_name, "x"]));
    client.expect("-ERR The channel's name is too long to try the subscribed patterns on\r\n");
    client
        .send(request(&["PUBLISH", &long_name[..1024], "x"]))
        .expect(":1\r\n");
    drop(costly);
    client.await_info("pubsub_patterns", 2);
    client
        .send(request(&["PUBLISH", &long_name, "x"]))
        .expect(":1\r\n");
}

#[test]
#[cfg(target_os = "linux")]
fn a_request_behind_an_urgent_byte_is_answered() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.check("PING", "+PONG\r\n");
    // A stopped server finds all three waiting.
    server.signal("STOP");
    client.send("ECHO a\r\n");
    let socket = socket2::SockRef::from(&*client.stream());
    socket.send_out_of_band(b"!").unwrap();
    client.send("ECHO b\r\n");
    server.signal("CONT");
    client.expect("$1\r\na\r\n$1\r\nb\r\n");
}
