//! Publishes that go up a conduit and not the link.
//!
//! Their messages still come down the link, which the upstream cuts if it falls behind. So they are
//! held to the link's limits, and borrow room in its window. Scripts do too, as they may publish.

use super::forward::{owes, pass, run_locally, wait_until_ready};
use crate::client::{ClientId, Kind};
use crate::relay::handlers::check_publish;
use crate::relay::handlers::note_passed;
use crate::relay::handlers::store;
use crate::relay::passthrough::conduit::{Expect, Patience};
use crate::relay::passthrough::opening::LATER;
use crate::relay::passthrough::state::sender;
use crate::relay::{Keep, Limit, Load, Loan, Relay};
use crate::resp::Argv;
use crate::server::{Outcome, Server, Stop};

/// `PUBLISH channel message`, `SPUBLISH`.
///
/// Behind a passed command that has no reply yet, it takes the conduit too. So the message cannot
/// overtake the write that it announces, and the pipeline need not stop.
pub fn publish(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    if !owes(server, id) {
        return run_locally(server, id, argv);
    }
    // Only the link gives a subscriber its own message right behind the count.
    // One that the upstream is to keep needs the rights of the relay's user.
    let is_kept = store::rule_for(server, kind, &argv[1]).is_some();
    if !Relay::of(server).topology.is_up() || server.clients[id].is_subscribed() || is_kept {
        return Err(LATER);
    }
    let echo_bytes = weigh(server, kind, argv)?;
    wait_until_ready(server, id)?;
    let loan = borrow(server, id, echo_bytes)?;
    pass(server, id, argv, receivers(kind, argv))?;
    note_publish(server, id, loan);
    Relay::of(server).count_forwarded();
    Ok(())
}

/// Lets a request that may publish go on, once the link has room for `echo_bytes` of messages.
pub fn borrow(server: &mut Server, id: ClientId, echo_bytes: usize) -> Result<Loan, Stop> {
    if echo_bytes == 0 {
        return Ok(Loan::NOTHING);
    }
    // Behind a command that blocks, it would keep the room from others for as long.
    if sender(server, id).patience >= Patience::Unknown && owes(server, id) {
        return Err(LATER);
    }
    Relay::of(server).borrow(id, echo_bytes).ok_or(LATER)
}

/// Takes note that the request which was just sent may publish.
pub fn note_publish(server: &mut Server, id: ClientId, loan: Loan) {
    note_passed(server, id, true);
    if loan != Loan::NOTHING {
        let conduit = sender(server, id);
        conduit.loans.push_back(loan);
        conduit.awaited.push(Expect::Repay, false);
    }
}

/// Checks a publish, and returns what its message will take in the upstream's output for the link.
pub fn weigh(server: &mut Server, kind: Kind, argv: &Argv) -> Result<usize, Stop> {
    check_publish(server, kind, &argv[1])?;
    let echo_bytes = Relay::of(server).weigh(kind, &argv[1], &argv[2]);
    let mut echo_bytes = echo_bytes.map_err(Limit::error)?;
    if store::rule_for(server, kind, &argv[1]).is_some() {
        let limits = Relay::of(server).limits();
        let extra = Keep::extra_load(&argv[1], argv.from(2), &limits);
        echo_bytes += extra.map_err(Limit::error)?.echo_bytes;
    }
    Ok(echo_bytes)
}

/// Refuses messages that would cost the link if they came together.
pub fn check_echo(server: &mut Server, echo_bytes: usize) -> Outcome {
    let load = Load {
        request_bytes: 0,
        echo_bytes,
    };
    Ok(Relay::of(server)
        .limits()
        .check(0, load)
        .map_err(Limit::error)?)
}

/// What the reply to a publish will mean.
pub fn receivers(kind: Kind, argv: &Argv) -> Expect {
    let channel = argv[1].into();
    Expect::Receivers { kind, channel }
}
