//! The lane for a pipeline that subscribes and unsubscribes, one name at a time.
//!
//! The new names of a batch are looked up together, so that their cache misses overlap. The
//! handlers are the plain ones. The lane is only for a client that no check could refuse.

use log::{Level, log_enabled};

use super::batch::{Batch, LONGEST_COUNT};
use crate::client::{ClientId, Kind};
use crate::command_table::{CommandId, flag};
use crate::commands::dispatch::call;
use crate::name::is_same;
use crate::pubsub::BATCH_MESSAGES;
use crate::resp::Repeat;
use crate::server::{Command, Progress, Ran, Server, kind_of};

#[derive(Clone, Copy, Default)]
struct Step {
    command: CommandId,
    /// The kind of topic, if it subscribes.
    joins: Option<Kind>,
}

/// Runs a batch of the requests at the start of `input`, as far as they subscribe or unsubscribe.
pub fn run(server: &mut Server, id: ClientId, input: &[u8], most_bytes: usize) -> Option<Ran> {
    if !may_batch(server, id) {
        return None;
    }
    // Near a limit of its own, it must be parked or cut at the exact request.
    let backlog = server.clients[id].backlog();
    let mut room = server.clients.limits.reply_alarm.checked_sub(backlog)?;
    let mut steps = [Step::default(); BATCH_MESSAGES];
    let mut count = 0;
    let mut last_name = &[][..];
    let mut batch = Batch::new();
    batch.fill(None, input, most_bytes, |request: &Repeat<2>| {
        // A confirmation is its request and a count.
        let confirmation_bytes = request.len() + LONGEST_COUNT;
        let step = match count > 0 && is_same(request.word(0), last_name) {
            true => Some(steps[count - 1]),
            false => step_for(server, request),
        };
        let Some(step) = step.filter(|_| confirmation_bytes < room) else {
            return false;
        };
        room -= confirmation_bytes;
        last_name = request.word(0);
        steps[count] = step;
        count += 1;
        true
    });
    let steps = &steps[..count];
    server.clients[id].last_command = Some(steps.last()?.command);

    let requests = batch.requests().iter().zip(steps);
    if let Some(kind) = steps.iter().find_map(|step| step.joins) {
        let joining = requests
            .clone()
            .filter(|(_, step)| step.joins == Some(kind));
        let names = joining.map(|(request, _)| request.word(1));
        server.pubsub.preload_topics(kind, names);
    }
    for (request, step) in requests {
        let progress = call(server, id, step.command, &request.argv());
        debug_assert!(progress == Progress::Accepted, "one name takes one turn");
    }
    batch.whole()
}

/// Whether a command subscribes or unsubscribes.
pub fn takes(command: &Command) -> bool {
    command.has(flag::WHILE_SUBSCRIBED) && command.has(flag::PUBSUB)
}

fn may_batch(server: &Server, id: ClientId) -> bool {
    let client = &server.clients[id];
    !client.phase.is_in_transaction()
        && !client.monitor
        && server.acl.unrestricted(client.user)
        // Presence events and catch-ups have their places between the confirmations.
        && !server.reserves_names()
        && !log_enabled!(Level::Trace)
        && !server.is_out_of_memory()
}

/// What a command does, if it is one of the plain six that subscribe or unsubscribe.
fn step_for(server: &mut Server, request: &Repeat<2>) -> Option<Step> {
    let command = server.commands.lookup(&request.argv()).ok()?;
    let row = server.commands[command];
    let is_plain = !server.commands.is_replaced(command);
    (is_plain && takes(row)).then_some(Step {
        command,
        joins: row.has(flag::SUBSCRIBES).then_some(kind_of(row)),
    })
}
