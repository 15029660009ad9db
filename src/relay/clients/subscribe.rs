//! SUBSCRIBE, PSUBSCRIBE and SSUBSCRIBE in a relay.
//!
//! The command waits until the upstream has confirmed every name, and only then runs as it always
//! does. So a subscription is live once the client sees it confirmed.

use super::publish::check_lengths;
use super::state::{Claiming, State};
use crate::client::{ClientId, Kind, Wait};
use crate::commands;
use crate::relay::Standing;
use crate::resp::Argv;
use crate::server::{Outcome, Server, Stop};
use crate::work::Work;

const NOT_SUBSCRIBED: &str = "ERR The upstream has not confirmed the subscription";

pub fn subscribe(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    if server.clients[id].phase.is_executing() {
        // EXEC has claimed the names. SSUBSCRIBE it leaves to the usual handler to refuse.
        let is_live = |name| is_local(server, kind, name) || server.relay().is_live(kind, name);
        if kind != Kind::Shard && !argv.from(1).all(is_live) {
            return Err(NOT_SUBSCRIBED.into());
        }
        return commands::subscribe(server, id, argv, kind);
    }
    if argv.resumed_at().is_none() {
        check_lengths(server, argv)?;
    }
    claim_arguments(server, id, argv, kind)?;
    let next_argument = argv.resumed_at().unwrap_or(1);
    let outcome = wait_for_claim(server, id, next_argument)
        .and_then(|()| commands::subscribe(server, id, argv, kind));
    if !matches!(outcome, Err(Stop::Suspend { .. })) {
        release_claim(server, id);
    }
    outcome
}

/// Claims the names that are not claimed yet. A long list takes several turns.
fn claim_arguments(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    for at in claiming(server, id).next_argument..argv.len() {
        claim(server, id, kind, &argv[at]);
        claiming(server, id).next_argument = at + 1;
        let work = Work::SUBSCRIPTION + Work::hashing(argv[at].len());
        if at + 1 < argv.len() && server.charge(work) {
            return Err(Stop::next_turn(1));
        }
    }
    Ok(())
}

/// The server's own announcements need no upstream.
fn is_local(server: &Server, kind: Kind, name: &[u8]) -> bool {
    kind == Kind::Channel && server.is_reserved(name)
}

/// The claim of the client's command, which is opened at first use.
fn claiming(server: &mut Server, id: ClientId) -> &mut Claiming {
    let state = State::of(&mut server.extension);
    let claiming = state.session(id).claiming.take();
    let claiming = claiming.unwrap_or_else(|| Claiming {
        id: state.relay.open_claim(id),
        next_argument: 1,
    });
    state.session(id).claiming.insert(claiming)
}

/// Has the upstream subscribe to `name` for the client's command.
pub fn claim(server: &mut Server, id: ClientId, kind: Kind, name: &[u8]) {
    if !is_local(server, kind, name) {
        let claim = claiming(server, id).id;
        server.relay().claim(claim, kind, name);
    }
}

/// Suspends the client's command until the upstream has answered for every name that it claimed.
pub fn wait_for_claim(server: &mut Server, id: ClientId, next_argument: usize) -> Outcome {
    let claim = claiming(server, id).id;
    match server.relay().standing(claim) {
        Standing::Confirmed => Ok(()),
        Standing::Refused(error) => Err(error.to_vec().into()),
        Standing::Waiting => Err(Stop::Suspend {
            until: Wait::Extension,
            next_argument,
        }),
    }
}

/// Ends the claim of a client's command, if it has one.
pub fn release_claim(server: &mut Server, id: ClientId) {
    if let Some(claiming) = server.session(id).claiming.take() {
        server.relay().release(claiming.id);
    }
}

impl Server {
    /// Whether a client's SUBSCRIBE waits for an upstream that may stay away for ever.
    pub fn subscribes_in_vain(&mut self, id: ClientId) -> bool {
        let is_cut_off = self.relay().is_cut_off();
        let session = self.session(id);
        is_cut_off && session.claiming.is_some() && session.answers.is_none()
    }
}
