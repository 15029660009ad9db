//! IPv4, IPv6 and the Unix socket.

use std::fs;
use std::net::{Ipv6Addr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

use crate::common::{Connection, Server, Value, free_port, message, refused_start};

#[test]
fn ipv6_is_served_where_the_machine_has_it_and_optional_where_not() {
    let server = Server::start(&["--bind", "127.0.0.1", "-::1"]);
    let mut publisher = server.connect();
    if TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_err() {
        publisher.expect_quiet();
        return;
    }
    let mut client =
        Connection::tcp(TcpStream::connect((Ipv6Addr::LOCALHOST, server.port)).unwrap());
    let id = client.id();
    assert_eq!(
        client.client_field(id, "laddr"),
        format!("[::1]:{}", server.port)
    );
    client.join("SUBSCRIBE c");
    publisher.check("PUBLISH c m", ":1\r\n");
    client.expect(message("c", "m"));
}

#[test]
fn the_unix_socket_has_its_permissions_and_goes_with_the_server() {
    let mut server = Server::start(&["--unixsocket", "socket", "--unixsocketperm", "660"]);
    assert_eq!(
        fs::metadata(server.path("socket"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o660
    );
    let mut client = server.connect_unix("socket");
    let id = client.id();
    assert_eq!(
        ["addr", "flags"].map(|name| client.client_field(id, name)),
        ["socket:0", "U"]
    );
    client.join("SUBSCRIBE c");
    server.connect().check("PUBLISH c m", ":1\r\n");
    server.signal("TERM");
    client.expect(message("c", "m")).expect_closed();
    assert!(server.exit_status().success() && !server.path("socket").exists());
}

#[test]
fn a_socket_left_by_a_killed_server_is_replaced_but_no_other_file() {
    let mut killed = Server::start(&["--unixsocket", "socket"]);
    killed.signal("KILL");
    killed.exit_status();
    let path = killed.path("socket");
    let server = Server::start(&["--port", "0", "--unixsocket", path.to_str().unwrap()]);
    server.connect_unix(&path).expect_quiet();
    assert!(!server.log().contains("connections tcp"));

    let path = killed.path("output");
    refused_start(&[], &["--unixsocket", path.to_str().unwrap()]);
    assert!(killed.log().contains("Ready to accept"));
}

#[test]
fn config_set_moves_the_port_or_leaves_it() {
    let mut server = Server::start(&[]);
    let mut admin = server.connect();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    admin.refused(&format!("CONFIG SET port {port}"), "Address already in use");
    server.connect().expect_quiet();

    let mut takes = |port: &u16| {
        matches!(
            admin.call(&format!("CONFIG SET port {port}")),
            Value::Text(_)
        )
    };
    server.port = (0..5).map(|_| free_port()).find(&mut takes).unwrap();
    assert_eq!(server.connect().count("connected_clients"), 2);
}
