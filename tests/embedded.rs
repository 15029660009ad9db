//! The library's API.

mod common;

use std::net::TcpStream;

use aecast::Embedded;
use common::Connection;

fn connect(server: &Embedded) -> Connection {
    Connection::tcp(TcpStream::connect(server.address()).unwrap())
}

#[test]
fn two_servers_are_apart_and_stopping_one_closes_its_clients() {
    let (first, second) = (Embedded::start().unwrap(), Embedded::start().unwrap());
    let mut subscriber = connect(&first);
    subscriber.check("SUBSCRIBE c", "*3\r\n$9\r\nsubscribe\r\n$1\r\nc\r\n:1\r\n");
    connect(&second).check("PUBLISH c no", ":0\r\n");
    connect(&first).check("PUBLISH c hi", ":1\r\n");
    first.stop().unwrap();
    subscriber
        .expect("*3\r\n$7\r\nmessage\r\n$1\r\nc\r\n$2\r\nhi\r\n")
        .expect_closed();

    let mut client = connect(&second);
    client.check("PING", "+PONG\r\n");
    drop(second);
    client.expect_closed();
}

#[test]
fn arguments_are_those_of_the_program() {
    let server = Embedded::start_with(["--requirepass", "secret"]).unwrap();
    connect(&server).check("PING", "-NOAUTH Authentication required.\r\n");
    for (arguments, cause) in [
        (["--nope", "1"], "nope"),
        (["--aclfile", "absent"], "absent"),
    ] {
        let error = Embedded::start_with(arguments).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
