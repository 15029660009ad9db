//! Requests and replies as literal bytes.

use std::net::Shutdown;

use crate::common::{Server, eventually, message, request};

/// What a new connection sends, and all that it gets back.
#[rustfmt::skip]
const CONVERSATIONS: &[(&str, &[u8], &[u8])] = &[
    ("multibulk", b"*1\r\n$4\r\nPING\r\n", b"+PONG\r\n"),
    ("any letter case", b"*2\r\n$4\r\neChO\r\n$0\r\n\r\n", b"$0\r\n\r\n"),
    ("binary argument", b"*2\r\n$4\r\nECHO\r\n$4\r\n\0\r\n\xff\r\n", b"$4\r\n\0\r\n\xff\r\n"),
    ("empty requests", b"*0\r\n*-1\r\n\r\n \t\nPING\n", b"+PONG\r\n"),
    ("line ends are unchecked", b"*1\rX$4\rYPINGxy", b"+PONG\r\n"),
    ("double quotes", b"ECHO a\"b \\x41\\n\"\r\n", b"$5\r\nab A\n\r\n"),
    ("single quotes", b"ECHO 'it\\'s\\n'\r\n", b"$6\r\nit's\\n\r\n"),
    ("both syntaxes in a pipeline", b"PING a\r\n*1\r\n$4\r\nPING\r\nPING b\n",
        b"$1\r\na\r\n+PONG\r\n$1\r\nb\r\n"),
    ("unknown commands", b"GET k \"a\\r\\nb\"\r\nKEYS\r\nPUBSUB x\r\n",
        b"-ERR unknown command 'GET', with args beginning with: 'k' 'a  b' \r\n\
          -ERR unknown command 'KEYS'\r\n-ERR unknown subcommand 'x'. Try PUBSUB HELP.\r\n"),
    ("arity", b"PUBLISH c\r\nCLIENT SETNAME\r\nPING a b\r\n",
        b"-ERR wrong number of arguments for 'publish' command\r\n\
          -ERR wrong number of arguments for 'client|setname' command\r\n\
          -ERR wrong number of arguments for 'ping' command\r\n"),
    ("a repeat is confirmed", b"SUBSCRIBE a a\r\nUNSUBSCRIBE b a\r\n",
        b"*3\r\n$9\r\nsubscribe\r\n$1\r\na\r\n:1\r\n*3\r\n$9\r\nsubscribe\r\n$1\r\na\r\n:1\r\n\
          *3\r\n$11\r\nunsubscribe\r\n$1\r\nb\r\n:1\r\n*3\r\n$11\r\nunsubscribe\r\n$1\r\na\r\n:0\r\n"),
    ("shard channels count apart", b"PSUBSCRIBE p\r\nSSUBSCRIBE s\r\nPUNSUBSCRIBE\r\nPING\r\n",
        b"*3\r\n$10\r\npsubscribe\r\n$1\r\np\r\n:1\r\n*3\r\n$10\r\nssubscribe\r\n$1\r\ns\r\n:1\r\n\
          *3\r\n$12\r\npunsubscribe\r\n$1\r\np\r\n:0\r\n*2\r\n$4\r\npong\r\n$0\r\n\r\n"),
    ("nothing to leave", b"SUNSUBSCRIBE\r\n", b"*3\r\n$12\r\nsunsubscribe\r\n$-1\r\n:0\r\n"),
    ("subscribed mode", b"SUBSCRIBE a\r\nECHO x\r\nRESET\r\nPUBLISH a x\r\n",
        b"*3\r\n$9\r\nsubscribe\r\n$1\r\na\r\n:1\r\n-ERR Can't execute 'echo': only (P|S)SUBSCRIBE \
          / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context\r\n+RESET\r\n:0\r\n"),
    ("SELECT", b"SELECT 15\r\nSELECT 16\r\nSELECT 01\r\n",
        b"+OK\r\n-ERR DB index is out of range\r\n-ERR value is not an integer or out of range\r\n"),
    ("a failed HELLO changes nothing", b"HELLO 4\r\nHELLO 3 SETNAME n x\r\nCLIENT GETNAME\r\n",
        b"-NOPROTO unsupported protocol version\r\n-ERR Syntax error in HELLO option 'x'\r\n$-1\r\n"),
    ("an empty keyspace", b"DBSIZE\r\nROLE\r\n", b":0\r\n*3\r\n$6\r\nmaster\r\n:0\r\n*0\r\n"),
];

/// The same, after `HELLO 3`.
#[rustfmt::skip]
const RESP3_CONVERSATIONS: &[(&str, &[u8], &[u8])] = &[
    ("null", b"CLIENT GETNAME\r\nUNSUBSCRIBE\r\n", b"_\r\n>3\r\n$11\r\nunsubscribe\r\n_\r\n:0\r\n"),
    ("a map", b"CONFIG GET timeout\r\n", b"%1\r\n$7\r\ntimeout\r\n$1\r\n0\r\n"),
    ("NUMSUB stays flat", b"PUBSUB NUMSUB x\r\n", b"*2\r\n$1\r\nx\r\n:0\r\n"),
    ("one's own message follows the reply", b"SUBSCRIBE r\r\nPUBLISH r m\r\nPING\r\nRESET\r\n",
        b">3\r\n$9\r\nsubscribe\r\n$1\r\nr\r\n:1\r\n:1\r\n\
          >3\r\n$7\r\nmessage\r\n$1\r\nr\r\n$1\r\nm\r\n+PONG\r\n+RESET\r\n"),
    ("RESET returns to RESP2", b"RESET\r\nCLIENT GETNAME\r\n", b"+RESET\r\n$-1\r\n"),
];

#[rustfmt::skip]
const PROTOCOL_ERRORS: &[(&[u8], &str)] = &[
    (b"*x\r\n", "invalid multibulk length"),
    (b"*+1\r\n", "invalid multibulk length"),
    (b"*2147483648\r\n", "invalid multibulk length"),
    (b"*1\r\n$-1\r\n", "invalid bulk length"),
    (b"*1\r\n$04\r\n", "invalid bulk length"),
    (b"*1\r\n$536870913\r\n", "invalid bulk length"),
    (b"*1\r\n+PING\r\n", "expected '$', got '+'"),
    (b"ECHO \"open\r\n", "unbalanced quotes in request"),
    (b"ECHO 'a'b\r\n", "unbalanced quotes in request"),
];

#[test]
fn replies_are_those_of_redis() {
    let server = Server::start(&[]);
    for (protocol, table) in [(2, CONVERSATIONS), (3, RESP3_CONVERSATIONS)] {
        for (why, sent, expected) in table {
            println!("{why}");
            let mut client = server.connect();
            client.call(&format!("HELLO {protocol}"));
            client
                .send(sent)
                .expect(expected)
                .ok("QUIT")
                .expect_closed();
        }
    }
}

#[test]
fn a_request_may_be_split_at_any_byte() {
    let server = Server::start(&[]);
    let mut observer = server.connect();
    for (why, sent, expected) in CONVERSATIONS {
        println!("{why}");
        let mut client = server.connect();
        let id = client.id();
        let mut received = || {
            observer
                .client_field(id, "tot-net-in")
                .parse::<usize>()
                .unwrap()
        };
        let before = received();
        for (byte, count) in sent.iter().zip(1..) {
            client.send([*byte]);
            eventually("the server has read the byte", || {
                received() == before + count
            });
        }
        client.expect(expected).ok("QUIT").expect_closed();
    }
}

#[test]
fn hello_answers_in_the_new_protocol() {
    let pairs = |version| {
        format!(
            "$6\r\nserver\r\n$5\r\nredis\r\n$7\r\nversion\r\n$5\r\n8.8.0\r\n$5\r\nproto\r\n\
             :{version}\r\n$2\r\nid\r\n:1\r\n$4\r\nmode\r\n$10\r\nstandalone\r\n$4\r\nrole\r\n\
             $6\r\nmaster\r\n$7\r\nmodules\r\n*0\r\n"
        )
    };
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.check("HELLO 3 SETNAME me", format!("%7\r\n{}", pairs(3)));
    client
        .check("HELLO 2", format!("*14\r\n{}", pairs(2)))
        .check("CLIENT GETNAME", "$2\r\nme\r\n");
}

#[test]
fn a_protocol_error_follows_earlier_replies_and_closes_only_that_connection() {
    let server = Server::start(&[]);
    let mut bystander = server.subscriber("SUBSCRIBE c");
    for (sent, error) in PROTOCOL_ERRORS {
        let mut client = server.connect();
        client.send([b"PING\r\n", *sent, b"PUBLISH c ignored\r\n"].concat());
        client
            .expect(format!("+PONG\r\n-ERR Protocol error: {error}\r\n"))
            .expect_closed();
    }
    for (start, what) in [
        ("", "inline request"),
        ("*", "mbulk count string"),
        ("*1\r\n$", "bulk count string"),
    ] {
        let mut client = server.connect();
        client.send(start).send("1".repeat(65_537));
        client
            .expect(format!("-ERR Protocol error: too big {what}\r\n"))
            .expect_closed();
    }
    bystander.expect_quiet();
}

#[test]
fn an_http_request_runs_nothing_in_its_body() {
    let server = Server::start(&[]);
    let mut subscriber = server.subscriber("SUBSCRIBE c");
    for head in ["POST / HTTP/1.1", "GET / HTTP/1.1\r\nhost: localhost"] {
        server
            .connect()
            .send(format!("{head}\r\n\r\nPUBLISH c body\r\n"))
            .read_to_end();
    }
    subscriber.expect_quiet();
}

#[test]
fn names_and_payloads_are_any_bytes() {
    let server = Server::start(&[]);
    let (mut subscriber, mut publisher) = (server.connect(), server.connect());
    let every_byte = Vec::from_iter(0..=u8::MAX);
    for name in [
        &every_byte[..],
        b"",
        b"a\0b",
        b"a\0c",
        &every_byte.repeat(5000),
    ] {
        subscriber.send(request(&[&b"SUBSCRIBE"[..], name])).read();
        publisher
            .send(request(&[&b"PUBLISH"[..], name, name]))
            .expect(":1\r\n");
        subscriber.expect(message(name, name));
    }
}

#[test]
fn a_half_closed_client_gets_all_its_replies() {
    let server = Server::start(&[]);
    let (mut client, word) = (server.connect_narrow(), "x".repeat(1000));
    client
        .send(request(&["ECHO", &word]).repeat(2000))
        .send("*1\r\n$4\r\nPI");
    client.stream().shutdown(Shutdown::Write).unwrap();
    client
        .expect(format!("$1000\r\n{word}\r\n").repeat(2000))
        .expect_closed();
}
