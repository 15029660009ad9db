//! PUBSUB HISTORY in a relay.

use super::store::{answer_for, rule_for, with_store};
use super::subscribe::{release_reservation, reservation_of, wait_for_reservation};
use crate::client::{ClientId, Kind};
use crate::commands;
use crate::resp::Argv;
use crate::server::{Outcome, Server, Stop};

/// `PUBSUB HISTORY channel`. With a store, it waits for the store's answer as a reader would.
pub fn history(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let channel = &argv[2];
    if argv.resumed_at().is_none() {
        if rule_for(server, Kind::Channel, channel).is_none() {
            return commands::history(server, id, argv);
        }
        if server.clients[id].phase.is_executing() {
            return Err(
                "ERR PUBSUB HISTORY asks the upstream, and can't be in a transaction".into(),
            );
        }
        let reservation = reservation_of(server, id);
        with_store(server, |store, parts| {
            store.add_to_visit(parts, id, reservation, channel, None);
        });
    }
    let answer = wait_for_reservation(server, id, 1).and_then(|()| answer_for(server, id));
    if !matches!(answer, Err(Stop::Suspend { .. })) {
        release_reservation(server, id);
    }
    commands::reply_summary(server, id, &answer?.unwrap_or_default());
    Ok(())
}
