//! The fast lane for a pipeline that subscribes and unsubscribes, one name at a time.
//!
//! - Replaces: the parser and the checks, for each request after the first.
//! - Gains: the new names of a batch are looked up together, so that their cache misses overlap.
//! - Held to the plain path by: `the_server_does_what_the_model_says`, whose model takes one
//!   request at a time.
//!
//! The handlers are the plain ones. It is only for a client that no check could refuse.

use log::{Level, log_enabled};

use super::dispatch::call;
use crate::client::{ClientId, Kind};
use crate::command_table::{CommandId, flag};
use crate::name::is_same;
use crate::pubsub::BATCH_MESSAGES;
use crate::resp::Unary;
use crate::server::{Progress, Ran, Server};

/// A confirmation is longer than its request by no more than this.
const LONGEST_COUNT: usize = ":4294967295\r\n".len();

#[derive(Clone, Copy, Default)]
struct Step {
    command: CommandId,
    /// The kind of topic, if it subscribes.
    joins: Option<Kind>,
}

/// Runs a batch of the requests at the start of `input`, as far as they subscribe or unsubscribe.
pub fn run_batch(server: &mut Server, id: ClientId, input: &[u8]) -> Option<Ran> {
    if !may_batch(server, id) {
        return None;
    }
    // Near a limit of its own, it must be parked or cut at the exact request.
    let backlog = server.clients[id].backlog();
    let mut room = server.clients.limits.reply_alarm.checked_sub(backlog)?;
    let mut requests = [const { Unary::EMPTY }; BATCH_MESSAGES];
    let mut steps = [Step::default(); BATCH_MESSAGES];
    let mut count = 0;
    let mut bytes = 0;
    while count < BATCH_MESSAGES
        && let Some(request) = Unary::first(&input[bytes..])
        && request.len() + LONGEST_COUNT < room
    {
        // Stored before it is borrowed. A copy by way of the stack would stall the processor.
        requests[count] = request;
        let request = &requests[count];
        let step = match count.checked_sub(1) {
            Some(last) if is_same(requests[last].name(), request.name()) => Some(steps[last]),
            _ => step_for(server, request),
        };
        let Some(step) = step else {
            break;
        };
        room -= request.len() + LONGEST_COUNT;
        bytes += request.len();
        steps[count] = step;
        count += 1;
    }
    let last = steps[..count].last()?;
    server.clients[id].last_command = Some(last.command);

    let batch = requests[..count].iter().zip(&steps);
    if let Some(kind) = steps[..count].iter().find_map(|step| step.joins) {
        let joining = batch.clone().filter(|(_, step)| step.joins == Some(kind));
        let names = joining.map(|(request, _)| request.argument());
        server.pubsub.preload_topics(kind, names);
    }
    for (request, step) in batch {
        let progress = call(server, id, step.command, &request.argv());
        debug_assert!(progress == Progress::Subscribed, "one name takes one turn");
    }
    Some(Ran {
        requests: count,
        bytes,
    })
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
fn step_for(server: &mut Server, request: &Unary) -> Option<Step> {
    let command = server.commands.lookup(&request.argv()).ok()?;
    let row = server.commands[command];
    let kind = if row.has(flag::PATTERNS) {
        Kind::Pattern
    } else if row.has(flag::SHARDED) {
        Kind::Shard
    } else {
        Kind::Channel
    };
    let is_plain = !server.commands.is_replaced(command);
    (is_plain && Progress::after(row) == Progress::Subscribed).then_some(Step {
        command,
        joins: row.has(flag::SUBSCRIBES).then_some(kind),
    })
}
