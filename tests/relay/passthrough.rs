//! `upstream-passthrough`, against an upstream that follows a script. tests/compat has real ones.

mod rights;
mod room;

use std::io::Write;

use crate::common::{Connection, Server};
use crate::mock::{Link, Mock};
use crate::{Script, pair, resp3, wait_for};

const ON: [&str; 2] = ["--upstream-passthrough", "yes"];

struct Rig {
    mock: Mock,
    relay: Server,
    link: Link,
}

/// The upstream's end of a client's own connection.
struct Conduit(Link);

impl Rig {
    fn new(flags: &[&str]) -> Self {
        let (mock, relay, link) = Mock::linked(&[&ON, flags].concat());
        Self { mock, relay, link }
    }

    fn accept(&self) -> Conduit {
        Conduit(self.mock.accept())
    }

    /// Has `client` run a first passed command.
    #[track_caller]
    fn open(&self, client: &mut Connection, version: u8) -> Conduit {
        client.say("GET first");
        let mut conduit = self.accept();
        conduit.gets(&format!("HELLO {version}")).reply("*0");
        conduit.gets("GET first").reply("+1");
        client.hear("1");
        conduit
    }
}

impl Conduit {
    /// The next requests that are no keep-alive are these, with semicolons between.
    #[track_caller]
    fn gets(&mut self, requests: &str) -> &mut Self {
        for request in requests.split("; ") {
            let mut next = self.0.read();
            while next == "HELLO" {
                self.reply("*0");
                next = self.0.read();
            }
            assert_eq!(next, request);
        }
        self
    }

    fn reply(&mut self, lines: &str) -> &mut Self {
        self.0.reply(lines);
        self
    }

    /// The relay closes it, with nothing more to say than a keep-alive.
    #[track_caller]
    fn ends(&mut self) {
        let rest = String::from_utf8(self.0.0.read_to_end().0).unwrap();
        assert_eq!(rest.replace("*1\r\n$5\r\nHELLO\r\n", ""), "");
    }
}

#[test]
fn it_is_off_by_default_and_needs_an_upstream() {
    let (_upstream, relay) = pair(&[]);
    relay.connect().say("GET a").hear("-ERR unknown command...");
    Server::start(&ON).await_log("has no effect without 'upstream'");
}

#[test]
fn a_connection_is_opened_at_first_use_in_the_state_of_its_client() {
    let rig = Rig::new(&["--user", "ann", "on", ">pw", "~*", "+@all"]);
    let mut client = rig.relay.connect();
    client.say("HELLO 3 AUTH ann pw SETNAME app; SELECT 3; UNWATCH; PING");
    client.hear("server...; OK; OK; PONG");
    wait_for(&rig.relay, "upstream_passthrough_connections", "0");

    client.say("get a");
    let mut conduit = rig.accept();
    conduit.gets("HELLO 3 AUTH ann pw; SELECT 3; CLIENT SETNAME app");
    conduit.reply("*0; +OK; -NOPERM a name does not matter");
    conduit.gets("get a").reply("+1");
    client.hear("1");
    wait_for(&rig.relay, "upstream_passthrough_connections", "1");

    client.say("RESET").hear("RESET");
    conduit.ends();
    let mut conduit = rig.open(&mut client, 2);
    drop(client);
    conduit.ends();
    wait_for(&rig.relay, "upstream_passthrough_connections", "0");
}

#[test]
fn nothing_runs_behind_a_login_that_the_upstream_refuses() {
    let rig = Rig::new(&[]);
    rig.relay.connect().ok("CONFIG SET requirepass pw");
    let mut client = rig.relay.connect();
    client.say("DEL a; AUTH pw; DEL a; PING");
    let mut conduit = rig.accept();
    conduit.gets("AUTH default pw; HELLO 2");
    conduit.reply("-WRONGPASS not here; *0").ends();
    client.hear("-NOAUTH...; OK; -WRONGPASS not here; PONG");
}

#[test]
fn a_login_or_a_database_changes_only_if_both_servers_agree() {
    let rig = Rig::new(&["--user", "ann", "on", ">pw", "~*", "+@all"]);
    let mut client = rig.relay.connect();
    let mut conduit = rig.open(&mut client, 2);
    client.say("AUTH ann wrong; AUTH ann pw; ACL WHOAMI; SELECT -1; SELECT 5");
    conduit.gets("AUTH ann pw").reply("-WRONGPASS not here");
    conduit.gets("SELECT 5").reply("-ERR not so many");
    client
        .hear("-WRONGPASS invalid...; -WRONGPASS not here; default; -ERR DB...; -ERR not so many");
    assert!(client.call("CLIENT INFO").text().contains(" db=0 "));

    client.say("AUTH ann pw; ACL WHOAMI; SELECT 2; CLIENT SETNAME app");
    conduit.gets("AUTH ann pw").reply("+OK");
    conduit.gets("SELECT 2").reply("+OK");
    conduit.gets("CLIENT SETNAME app").reply("+OK");
    client.hear("OK; ann; OK; OK");
    assert!(client.call("CLIENT INFO").text().contains(" db=2 "));
}

#[test]
fn a_mixed_pipeline_leaves_whole_and_is_answered_in_order() {
    let rig = Rig::new(&[]);
    let mut client = rig.relay.connect();
    let mut conduit = rig.open(&mut client, 2);
    client.say("EVAL slow 0; PUBLISH c m; PING; GET; ECHO e; INCR n; CLIENT GETNAME");
    conduit.gets("EVAL slow 0; PUBLISH c m; INCR n");
    conduit.reply("+done; :7; :1");
    client.hear("done; 7; PONG; -ERR wrong number...; e; 1; nil");

    client.say("CLIENT REPLY OFF; INCR n; PING; CLIENT REPLY ON; CLIENT REPLY SKIP; DEL n; DEL m");
    conduit.gets("INCR n").reply(":2");
    conduit.gets("DEL n; DEL m").reply(":1; :0");
    client.hear("OK; 0");
}

#[test]
fn a_passed_command_waits_for_an_earlier_publish() {
    let mut rig = Rig::new(&[]);
    let mut client = rig.relay.connect();
    let mut conduit = rig.open(&mut client, 2);
    client.say("PUBLISH c m; GET a");
    rig.link.gets("PUBLISH c m").reply(":1");
    conduit.gets("GET a").reply("+1");
    client.hear("1; 1");
}

#[test]
fn transactions_with_data_go_upstream_whole() {
    let rig = Rig::new(&[]);
    let mut client = rig.relay.connect();
    let mut conduit = rig.open(&mut client, 2);
    client.say("MULTI; PUBLISH c m; INCR n; PING; EXEC; MULTI; DEL n; DISCARD");
    conduit.gets("MULTI").reply("+OK");
    conduit.gets("PUBLISH c m; INCR n; PING; EXEC; MULTI; DEL n; EXEC ABORT");
    conduit.reply("+QUEUED; +QUEUED; +QUEUED; *3; :9; :1; +PONG; +OK; +QUEUED; -EXECABORT");
    client.hear("OK; QUEUED; QUEUED; QUEUED; 9 1 PONG; OK; QUEUED; OK");

    client.say("WATCH n; MULTI; PUBLISH c m; EXEC");
    conduit.gets("WATCH n; MULTI; PUBLISH c m; EXEC");
    conduit.reply("+OK; +OK; +QUEUED; *-1");
    client.hear("OK; OK; QUEUED; nil");

    for (command, reply, end) in [
        (
            "SUBSCRIBE c",
            "QUEUED",
            "because of: 'subscribe' concerns the relay...",
        ),
        ("GET", "-ERR wrong number...", "because of previous errors."),
    ] {
        client.say(&format!("MULTI; INCR n; {command}; EXEC"));
        conduit.gets("MULTI; INCR n").reply("+OK; +QUEUED");
        conduit.gets("EXEC ABORT").reply("-EXECABORT");
        client.hear(&format!(
            "OK; QUEUED; {reply}; -EXECABORT Transaction discarded {end}"
        ));
    }
}

#[test]
fn nothing_runs_behind_a_multi_that_the_upstream_refuses() {
    let rig = Rig::new(&[]);
    let mut client = rig.relay.connect();
    let mut conduit = rig.open(&mut client, 2);
    client.say("MULTI; DEL a; EXEC; GET a");
    conduit.gets("MULTI").reply("-NOPERM no");
    conduit.gets("GET a").reply("+1");
    client.hear("OK; -NOPERM no; -EXECABORT...; 1");
}

#[test]
fn a_client_that_dies_while_it_is_blocked_is_reported_at_once() {
    let rig = Rig::new(&[]);
    for requests in ["BLPOP jobs 0", "BLPOP jobs 0; CLIENT GETNAME"] {
        let mut client = rig.relay.connect();
        let mut conduit = rig.open(&mut client, 2);
        client.say(requests);
        conduit.gets("BLPOP jobs 0");
        drop(client);
        conduit.ends();
    }
}

#[test]
fn a_lost_connection_closes_its_client_and_no_other() {
    let rig = Rig::new(&[]);
    let [mut client, mut other] = [(); 2].map(|()| rig.relay.connect());
    let mut conduit = rig.open(&mut client, 2);
    let mut others = rig.open(&mut other, 2);
    client.say("INCR a; INCR b");
    conduit.gets("INCR a; INCR b").reply(":1");
    drop(conduit);
    client.hear("1").expect_closed();
    other.say("GET a");
    others.gets("GET a").reply("+1");
    other.hear("1");
}

#[test]
fn a_command_waits_for_a_connection_that_works() {
    let rig = Rig::new(&[]);
    let mut client = rig.relay.connect();
    client.say("INCR a");
    drop(rig.accept());
    let mut conduit = rig.accept();
    conduit.gets("HELLO 2").reply("*0");
    conduit.gets("INCR a").reply(":1");
    client.hear("1");
}

#[test]
fn a_question_is_answered_wherever_its_connection_breaks() {
    let rig = Rig::new(&[]);
    for replies in ["*1", "*0", "*0; +OK"] {
        let mut client = rig.relay.connect();
        client.say("CLIENT SETNAME a; INFO server");
        let mut conduit = rig.accept();
        conduit.gets("HELLO 2; CLIENT SETNAME a").reply(replies);
        drop(conduit);
        client.hear("OK; # Server...");
    }
}

#[test]
fn a_transaction_that_the_upstream_keeps_open_closes_its_client() {
    let rig = Rig::new(&[]);
    let mut client = rig.relay.connect();
    let mut conduit = rig.open(&mut client, 2);
    client.say("MULTI; DEL a; DISCARD; DEL b");
    conduit.gets("MULTI").reply("+OK");
    conduit.gets("DEL a; EXEC ABORT; DEL b");
    conduit.reply("+QUEUED; -ERR unknown command; +QUEUED");
    client.hear("OK; QUEUED; OK").expect_closed();
}

#[test]
fn with_keep_an_upstream_that_is_away_gives_an_error_that_clients_retry() {
    let Rig { mock, relay, link } = Rig::new(&["--upstream-loss", "keep"]);
    drop((mock, link));
    wait_for(&relay, "upstream_state", "down");
    let mut client = relay.connect();
    client.say("GET a; DBSIZE; PING; INFO server");
    client.hear("-LOADING The upstream can't be reached...; -LOADING...; PONG; # Server...");
}

#[test]
fn no_message_lands_inside_a_reply_or_a_push() {
    let mut rig = Rig::new(&[]);
    let mut client = resp3(&rig.relay);
    let mut conduit = rig.open(&mut client, 3);
    client.say("SUBSCRIBE c");
    rig.link.gets("SUBSCRIBE c").reply(">subscribe c 1");
    client.hear("subscribe c 1").say("LRANGE l 0 -1");
    rig.link.passes_fence();
    let request = rig.link.next();
    assert!(request.starts_with("SSUBSCRIBE __aecast__:marker:"));
    rig.link.reply("-NOPERM not for you");
    conduit.gets("LRANGE l 0 -1");

    let mut received = 0;
    for start in ["*2\r\n+a\r\n$", ">2\r\n+invalidate\r\n$"] {
        conduit.0.0.send(start);
        client.expect(start.strip_suffix('$').unwrap());
        rig.link.reply(">message c m");
        received += 1;
        wait_for(
            &rig.relay,
            "upstream_messages_received",
            &received.to_string(),
        );
        conduit.0.0.send("1\r\nb\r\n");
        client.hear("b; message c m");
    }
}

#[test]
fn a_reply_is_read_no_faster_than_its_client_reads() {
    const SIZE: usize = 64 << 20;
    let rig = Rig::new(&["--client-output-buffer-limit", "normal 1mb 0 0"]);
    let mut client = rig.relay.connect();
    let mut conduit = rig.open(&mut client, 2);
    client.say("GET large");
    conduit.gets("GET large").reply(&format!("${SIZE}"));
    let piece = vec![b'x'; 1 << 20];
    let socket = conduit.0.0.stream();
    socket
        .set_write_timeout(Some(std::time::Duration::from_millis(300)))
        .unwrap();
    let mut sent = 0;
    while let Ok(length) = socket.write(&piece[..piece.len().min(SIZE - sent)]) {
        sent += length;
        assert!(sent < SIZE, "the relay took it all, though nobody reads");
    }
    client.expect(format!("${SIZE}\r\n"));
    for length in (0..sent)
        .step_by(piece.len())
        .map(|at| piece.len().min(sent - at))
    {
        client.expect(&piece[..length]);
    }
}

#[test]
fn the_relays_rules_and_renames_apply_first() {
    let rules = "default on nopass ~app:* %R~shared &* +@all -@dangerous -del +json.get";
    let file = format!("user {rules}\nrename-command incr plus\nrename-command echo \"\"\n");
    let mock = Mock::new();
    let url = format!("redis://127.0.0.1:{}", mock.port);
    let flags = [
        "a.conf",
        "--upstream",
        &url,
        "--upstream-timeout",
        "60",
        ON[0],
        ON[1],
    ];
    let relay = Server::start_with_files(&[("a.conf", file.as_bytes())], &flags);
    let _link = mock.greet("standalone");
    let mut client = relay.connect();
    let no_key = "-NOPERM No permissions to access a key";
    let unclear = "-NOPERM User default has only some keys...";
    for (request, error) in [
        (
            "DEL app:1",
            "-NOPERM User default has no permissions to run the 'del' command",
        ),
        (
            "KEYS *",
            "-NOPERM User default has no permissions to run the 'keys' command",
        ),
        (
            "JSON.SET app:1 . 1",
            "-NOPERM User default has no permissions to run the 'json.set'...",
        ),
        ("GET other", no_key),
        ("SET shared 1", no_key),
        ("MSET app:1 v other v", no_key),
        ("BLPOP app:1 other 0", no_key),
        ("EVAL s 2 app:1 other", no_key),
        ("XREAD STREAMS app:1 other 0 0", no_key),
        ("OBJECT FREQ other", no_key),
        ("WATCH other", no_key),
        ("XREADGROUP GROUP streams c STREAMS other >", unclear),
        ("JSON.GET app:1", unclear),
        ("INCR app:1", "-ERR unknown command 'INCR'..."),
        ("ECHO a", "-ERR unknown command 'ECHO'..."),
        ("REPLICAOF no one", "-ERR unknown command..."),
        ("PSYNC ? -1", "-ERR unknown command..."),
        ("SCRIPT DEBUG YES", "-ERR unknown command..."),
        (
            "CLIENT UNBLOCK 1",
            "-NOPERM User default has no permissions...",
        ),
        ("CLIENT TRACKING ON REDIRECT 99", "-ERR The client ID..."),
    ] {
        client.say(request).hear(error);
    }
    client.say("PLUS app:1; MSET app:1 other; GET shared; XREAD STREAMS app:1 other");
    let mut conduit = Conduit(mock.accept());
    conduit.gets("HELLO 2").reply("*0");
    conduit.gets("incr app:1; MSET app:1 other; GET shared; XREAD STREAMS app:1 other");
}

#[test]
fn a_pause_holds_passed_writes_and_a_monitor_sees_them() {
    let rig = Rig::new(&[]);
    let [mut client, mut admin, mut monitor] = [(); 3].map(|()| rig.relay.connect());
    let mut conduit = rig.open(&mut client, 2);
    admin.ok("CLIENT PAUSE 100000 WRITE");
    client.say("GET a; SET a 1");
    conduit.gets("GET a").reply("+0");
    client.hear("0");
    admin.say("INFO clients");
    let mut admins = rig.accept();
    admins.gets("HELLO 2").reply("*0");
    admins.gets("INFO clients").reply("-NOPERM no");
    assert!(admin.read().text().contains("blocked_clients:1"));
    monitor.ok("MONITOR");
    admin.ok("CLIENT UNPAUSE");
    conduit.gets("SET a 1");
    assert!(monitor.read().text().ends_with(r#"] "SET" "a" "1""#));
}

#[test]
fn a_shutdown_waits_for_replies_but_not_for_blocked_clients() {
    let mut rig = Rig::new(&["--shutdown-timeout", "600"]);
    let [mut client, mut worker] = [(); 2].map(|()| rig.relay.connect());
    let mut conduit = rig.open(&mut client, 2);
    let mut workers = rig.open(&mut worker, 2);
    client.say("INCR a");
    worker.say("BLPOP jobs 0");
    conduit.gets("INCR a");
    workers.gets("BLPOP jobs 0");
    rig.relay.signal("TERM");
    workers.ends();
    drop((workers, rig.link));
    worker.expect_closed();
    conduit.reply(":1");
    client.hear("1").expect_closed();
    drop((client, worker));
    assert!(rig.relay.exit_status().success());
}

#[test]
fn numsub_adds_the_subscribers_of_the_upstream() {
    let (upstream, relay) = pair(&ON);
    let _here = [
        relay.subscriber("SUBSCRIBE a"),
        relay.subscriber("SUBSCRIBE a b"),
    ];
    let _there = upstream.subscriber("SUBSCRIBE b c");
    relay
        .connect()
        .say("PUBSUB NUMSUB a b c d")
        .hear("a 2 b 2 c 1 d 0");
    wait_for(&relay, "upstream_passthrough_connections", "0");
}
