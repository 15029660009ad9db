//! HELLO and PING in a relay, whose answers can depend on its link.

use crate::client::ClientId;
use crate::commands::{Hello, hello_command, ping_command};
use crate::relay::Relay;
use crate::resp::Argv;
use crate::server::{Outcome, Server};

/// This is where a relay can tell that a client is itself, or a relay behind it.
pub fn hello(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if let Some(name) = Hello::parse(argv)?.name
        && let Some(objection) = Relay::of(server).topology.objection_to(&name)
    {
        return Err(objection.into());
    }
    hello_command(server, id, argv)
}

/// With `ping-checks-upstream`, a load balancer's PING fails while the link is down. That of a
/// subscriber does not, since client libraries take an error there for a broken connection.
pub fn ping(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let is_check = server.config.upstream.ping_checks && !server.clients[id].is_subscribed();
    if is_check && !Relay::of(server).topology.is_up() {
        return Err("ERR The upstream link is down".into());
    }
    ping_command(server, id, argv)
}
