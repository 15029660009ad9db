//! Publishes that go up a conduit and not the link.
//!
//! Their messages still come down the link, which the upstream cuts if it falls behind. So they are
//! held to the link's limits, like those that it carries.

use super::forward::{owes, pass, run_locally};
use crate::client::{ClientId, Kind};
use crate::commands::check_publish;
use crate::relay::passthrough::conduit::Expect;
use crate::relay::passthrough::opening::LATER;
use crate::relay::passthrough::state::sender;
use crate::relay::{Limit, Limits, Load, Relay};
use crate::resp::Argv;
use crate::server::{Outcome, Server, Stop};

/// One conduit may have this part of what the link may have in flight.
const SHARES: usize = 16;

/// `PUBLISH channel message`, `SPUBLISH`.
///
/// Behind a passed command that has no reply yet, it takes the conduit too. So the message cannot
/// overtake the write that it announces, and the pipeline need not stop.
pub fn publish(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    if !owes(server, id) {
        return run_locally(server, id, argv);
    }
    // Only the link gives a subscriber its own message right behind the count.
    if !Relay::of(server).is_up() || server.clients[id].is_subscribed() {
        return Err(LATER);
    }
    let echo_bytes = weigh(server, kind, argv)? + sender(server, id).echo_bytes;
    if echo_bytes > limits(server).window().echo_bytes / SHARES {
        return Err(LATER);
    }
    pass(server, id, argv, receivers(kind, argv))?;
    sender(server, id).echo_bytes = echo_bytes;
    Relay::of(server).count_forwarded();
    Ok(())
}

/// Checks a publish, and returns what its message will take in the upstream's output for the link.
pub fn weigh(server: &mut Server, kind: Kind, argv: &Argv) -> Result<usize, Stop> {
    let channel = &argv[1];
    let payload = &argv[2];
    check_publish(server, kind, channel)?;
    let bytes = channel.len() + payload.len();
    let longest = channel.len().max(payload.len());
    limits(server)
        .check_one(longest, bytes)
        .map_err(Limit::error)?;
    Ok(Relay::of(server).echo(kind, channel, bytes))
}

/// Refuses messages that would cost the link if they came together.
pub fn check_echo(server: &mut Server, echo_bytes: usize) -> Outcome {
    let load = Load {
        request_bytes: 0,
        echo_bytes,
    };
    Ok(limits(server).check(0, load).map_err(Limit::error)?)
}

/// What the reply to a publish will mean.
pub fn receivers(kind: Kind, argv: &Argv) -> Expect {
    let channel = argv[1].into();
    Expect::Receivers { kind, channel }
}

fn limits(server: &mut Server) -> Limits {
    Relay::of(server).limits()
}
