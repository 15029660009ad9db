//! History and queue groups in a relay.
//!
//! A relay keeps and numbers what it hears, like any server. To hear all that its rules name, it
//! holds their globs upstream, whether or not a client listens.

use log::warn;

use super::state::State;
use crate::client::Kind;
use crate::pubsub::Form;
use crate::relay::ReservationStatus;
use crate::resp::Argv;
use crate::server::{Outcome, Server};

/// Holds the globs of the present rules, in place of any earlier ones.
pub fn hold_rules(server: &mut Server) {
    let state = State::of(&mut server.extension);
    let reservation = state.relay.open_reservation(None);
    for rule in server.config.history.list() {
        state.relay.reserve(reservation, Kind::Pattern, &rule.glob);
    }
    let held = &mut state.held_rules;
    held.earlier.extend(held.present.replace(reservation));
    held.has_warned = false;
}

/// Acts on what the upstream has answered for the globs.
pub fn follow_rules(server: &mut Server) {
    let state = State::of(&mut server.extension);
    let held = &mut state.held_rules;
    let Some(present) = held.present else {
        return;
    };
    let missing = state.relay.missing_from(present);
    if missing < held.missing_at_a_gap {
        held.missing_at_a_gap = missing;
        server.pubsub.history.begin_new_epochs();
    }
    match state.relay.reservation_status(present) {
        // While the link is down, no earlier glob brings anything either.
        ReservationStatus::Waiting if !state.relay.is_cut_off() => return,
        ReservationStatus::Refused(error) if !held.has_warned => {
            let error = error.escape_ascii();
            warn!("The upstream refuses the pattern of a history rule: {error}");
            held.has_warned = true;
        }
        _ => {}
    }
    for earlier in held.earlier.drain(..) {
        state.relay.release(earlier);
    }
}

/// Takes note that a topic is about to be left upstream.
///
/// While a glob is not live, its channels are heard only as long as a client wants them. Their logs
/// may thus get holes, and must be given up before a reader is let in.
pub fn note_leaving(state: &mut State, kind: Kind, name: &[u8]) {
    let held = &mut state.held_rules;
    let missing = held.present.map_or(0, |id| state.relay.missing_from(id));
    if missing > 0 && state.relay.is_live(kind, name) {
        held.missing_at_a_gap = missing;
    }
}

/// The glob that has to be live upstream before a subscription to `name` can be promised its
/// history.
pub fn glob_for(server: &mut Server, kind: Kind, name: &[u8]) -> Option<Vec<u8>> {
    let view = server.pubsub.view_name(kind, name)?;
    let rule = server.pubsub.history.rule_for(view.channel)?;
    Some(rule.glob.clone())
}

pub fn refuse_groups(server: &Server, argv: &Argv, kind: Kind) -> Outcome {
    let prefixes = server.pubsub.prefixes();
    let is_group = |name| matches!(prefixes.strip(name), Some((Form::Group, _)));
    if prefixes.groups && kind == Kind::Channel && argv.from(1).any(is_group) {
        return Err(
            "ERR A relay has no queue groups, as each relay would deliver its own copy".into(),
        );
    }
    Ok(())
}
