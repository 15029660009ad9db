//! PUBSUB with pass-through. The relay finds the answer under its own login, so it first lets the
//! store judge whether the client may list channels.

use super::forward::run_locally;
use super::merge::consult;
use crate::client::{ClientId, Transaction};
use crate::relay::Relay;
use crate::relay::handlers::counts::{self, Request};
use crate::relay::passthrough::opening::{LATER, insist};
use crate::resp::Argv;
use crate::server::{Outcome, Server, Stop};

/// `PUBSUB CHANNELS [pattern]`, `SHARDCHANNELS`. A client that the store refuses, or does not know,
/// is shown this relay's channels alone.
pub fn channels(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if !Relay::of(server).census().has_asked(id) {
        // The empty pattern keeps the store's answer short.
        let verdict = consult(server, id, &[b"PUBSUB", &argv[1], b""])?;
        match verdict.map_err(|stop| insist(server, id, stop)) {
            Ok(_) => counts::list_only_here(server, id, false),
            Err(Stop::Error(_)) => counts::list_only_here(server, id, true),
            Err(wait) => return Err(wait),
        }
    }
    run_locally(server, id, argv)
}

/// Whether the row `name` lists channels.
pub fn is_list(name: &str) -> bool {
    matches!(Request::named(name), Some(Request::Channels(_)))
}

/// The replies to the PUBSUBs of a transaction that goes upstream. Each still runs there, and the
/// client gets ours in the place of an answer that is no error.
pub fn replies_for(
    server: &mut Server,
    id: ClientId,
    transaction: &Transaction,
) -> Result<Vec<Vec<u8>>, Stop> {
    counts::list_only_here(server, id, false);
    // A passed command has no row.
    let rows = server.commands.ids();
    let commands = || {
        transaction
            .commands()
            .filter(|(number, _)| rows.contains(number))
    };
    let outcome = match counts::prepare(server, id, commands()) {
        Err(Stop::Suspend { .. }) => return Err(LATER),
        outcome => outcome,
    };
    let mut replies = Vec::new();
    for (number, argv) in commands().filter(|_| outcome.is_ok()) {
        if let Some(request) = Request::named(server.commands[number].name) {
            let ((), reply) = server.capture_reply(id, |server| {
                if let Err(Stop::Error(error)) = counts::reply(server, id, &argv, request) {
                    server.clients.reply(id).error(&error);
                }
            });
            replies.push(reply);
        }
    }
    counts::finish(server, id);
    outcome.map(|()| replies)
}
