//! `present-as`. `make compat` tries it with real clients, and beside a real Cluster.

use crate::common::{Connection, Server};

/// The host and the port in CLUSTER SLOTS.
fn node_address(client: &mut Connection<impl std::io::Read + std::io::Write>) -> String {
    let slots = client.call("CLUSTER SLOTS");
    let [first, last, node] = slots.list()[0].list() else {
        panic!("{slots}")
    };
    assert_eq!((first.integer(), last.integer()), (0, 16383));
    format!("{} {}", node.list()[0], node.list()[1])
}

#[test]
fn a_server_that_stands_alone_says_so() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.refused("CLUSTER SLOTS", "cluster support disabled");
    client.refused("SENTINEL MASTERS", "unknown command");
    assert_eq!(client.info("cluster_enabled"), "0");
}

#[test]
fn a_cluster_has_one_node_at_the_address_that_the_client_reached() {
    let server = Server::start(&["--present-as", "cluster", "--unixsocket", "socket"]);
    let mut client = server.connect();
    let reached = format!("127.0.0.1 {}", server.port);
    assert_eq!(node_address(&mut client), reached);
    assert_eq!(node_address(&mut server.connect_unix("socket")), reached);
    assert_eq!(client.call("HELLO").get("mode").text(), "cluster");
    assert_eq!(client.info("redis_mode"), "cluster");
    assert_eq!(client.info("cluster_enabled"), "1");
    client
        .ok("READONLY")
        .check("CLUSTER KEYSLOT foo", ":12182\r\n");

    client.ok("CONFIG SET cluster-announce-ip 192.0.2.1 cluster-announce-port 7000");
    assert_eq!(node_address(&mut client), "192.0.2.1 7000");
    client.ok("CONFIG SET cluster-announce-hostname a.example");
    client.ok("CONFIG SET cluster-preferred-endpoint-type hostname");
    assert_eq!(node_address(&mut client), "a.example 7000");
    // It would break the line of CLUSTER NODES.
    client.refused("CONFIG SET cluster-announce-ip \"a b\"", "host name");
}

#[test]
fn a_sentinel_knows_one_master() {
    let server = Server::start(&["--present-as", "sentinel"]);
    let mut client = server.connect();
    let question = "SENTINEL GET-MASTER-ADDR-BY-NAME mymaster";
    let port = server.port.to_string();
    assert_eq!(client.call(question).texts(), ["127.0.0.1", &port]);
    assert_eq!(
        client.call("SENTINEL MASTER mymaster").get("port").text(),
        port
    );
    assert_eq!(client.call("ROLE").list()[0].text(), "master");
    client.check("SENTINEL GET-MASTER-ADDR-BY-NAME other", "*-1\r\n");
    client.refused("SENTINEL REPLICAS other", "No such master");

    client.ok("CONFIG SET cluster-announce-ip 192.0.2.1 replica-announce-port 7000");
    assert_eq!(client.call(question).texts(), ["192.0.2.1", "7000"]);
    client.ok("CONFIG SET replica-announce-ip a.example");
    assert_eq!(client.call(question).texts(), ["a.example", "7000"]);
}
