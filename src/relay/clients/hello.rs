//! HELLO in a relay, which is where it can tell that a client is itself or a relay behind it.

use crate::client::ClientId;
use crate::commands::{Hello, hello_command};
use crate::resp::Argv;
use crate::server::{Outcome, Server};

pub fn hello(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if let Some(name) = Hello::parse(argv)?.name
        && let Some(objection) = server.relay().objection_to(&name)
    {
        return Err(objection.into());
    }
    hello_command(server, id, argv)
}
