//! The lane for a pipeline that subscribes and unsubscribes, one name at a time.
//!
//! It is only for a client that no check could refuse, and a [`Repeat`] is too short for a pattern
//! that would be. A confirmation repeats its request's name, which is copied and not encoded again.

use super::batch::{Batch, LONGEST_COUNT, is_watched};
use crate::client::{ClientId, Kind};
use crate::command_table::{CommandId, flag};
use crate::commands::observe::record_call;
use crate::dict::Hash;
use crate::pubsub::BATCH_MESSAGES;
use crate::resp::Repeat;
use crate::server::{Command, Ran, Server, kind_of};
use crate::work::Work;

/// How a confirmation goes on behind its first byte, by [`Kind`].
const SUBSCRIBED: [&[u8]; 3] = [
    b"3\r\n$9\r\nsubscribe\r\n",
    b"3\r\n$10\r\npsubscribe\r\n",
    b"3\r\n$10\r\nssubscribe\r\n",
];
const UNSUBSCRIBED: [&[u8]; 3] = [
    b"3\r\n$11\r\nunsubscribe\r\n",
    b"3\r\n$12\r\npunsubscribe\r\n",
    b"3\r\n$12\r\nsunsubscribe\r\n",
];

/// What one request does.
#[derive(Clone, Copy)]
struct Step {
    command: CommandId,
    kind: Kind,
    joins: bool,
    /// Of its name, if it joins.
    hash: Hash,
}

impl Step {
    const NONE: Self = Self {
        command: 0,
        kind: Kind::Channel,
        joins: false,
        hash: 0,
    };
}

/// Runs a batch of the requests at the start of `input`, as far as they subscribe or unsubscribe.
#[inline(never)]
pub fn run(server: &mut Server, id: ClientId, input: &[u8], most_bytes: usize) -> Option<Ran> {
    if !may_batch(server, id) {
        return None;
    }
    // Near a limit of its own, it must be parked or cut at the exact request.
    let backlog = server.clients[id].backlog();
    let mut room = server.clients.limits.reply_alarm.checked_sub(backlog)?;
    let mut steps = [Step::NONE; BATCH_MESSAGES];
    let mut count = 0;
    let mut batch = Batch::new();
    // Each pass takes the requests that have one command.
    let mut rest = Some(input);
    while let Some(input) = rest
        && let Some(model) = Repeat::first(input)
        && let Some(mut step) = step_for(server, &model)
    {
        rest = batch.fill(&model, input, most_bytes, |request| {
            // A confirmation is its request and a count.
            let confirmation_bytes = request.len() + LONGEST_COUNT;
            if confirmation_bytes >= room {
                return false;
            }
            room -= confirmation_bytes;
            if step.joins {
                step.hash = server.pubsub.hash_of(step.kind, request.word(1));
            }
            steps[count] = step;
            count += 1;
            true
        });
    }
    let steps = &steps[..count];
    server.clients[id].last_command = Some(steps.last()?.command);

    let joining = steps.iter().filter(|step| step.joins);
    if let Some(first) = joining.clone().next() {
        let hashes = joining.map(|step| step.hash);
        server.pubsub.preload_topics(first.kind, hashes);
    }
    for (request, &step) in batch.requests().iter().zip(steps) {
        run_step(server, id, request, step);
    }
    batch.whole()
}

/// Does what [`call`](crate::commands::dispatch::call) and the handler would.
#[inline(always)]
fn run_step(server: &mut Server, id: ClientId, request: &Repeat<2>, step: Step) {
    let Step { command, kind, .. } = step;
    server.switch_streak(command);
    let started = server.now();

    let name = request.word(1);
    let Server {
        pubsub, clients, ..
    } = server;
    let opening = if step.joins {
        pubsub.subscribe_hashed(clients, id, kind, name, step.hash);
        SUBSCRIBED[kind as usize]
    } else {
        pubsub.unsubscribe_likely_oldest(clients, id, kind, name);
        UNSUBSCRIBED[kind as usize]
    };
    let count = clients[id].subscription_count(kind);
    let mut reply = clients.confirmation(id);
    reply.encoded_subscription(opening, request.body(), count);

    server.note_work(Work::SUBSCRIPTION + Work::hashing(name.len()));
    if !server.join_streak(1) {
        record_call(server, id, command, &request.argv(), started);
    }
}

/// Whether a command subscribes or unsubscribes.
pub fn takes(command: &Command) -> bool {
    command.has(flag::WHILE_SUBSCRIBED) && command.has(flag::PUBSUB)
}

fn may_batch(server: &Server, id: ClientId) -> bool {
    let client = &server.clients[id];
    !is_watched(server)
        && !client.phase.is_in_transaction()
        && !client.monitor
        && !server.is_shutting_down()
        && server.acl.unrestricted(client.user)
        // Presence events and catch-ups have their places between the confirmations.
        && !server.reserves_names()
        && !server.is_out_of_memory()
}

/// What a command does, if it is one of the plain six that subscribe or unsubscribe.
fn step_for(server: &mut Server, request: &Repeat<2>) -> Option<Step> {
    let command = server.commands.lookup(&request.argv()).ok()?;
    let row = server.commands[command];
    let is_plain = !server.commands.is_replaced(command);
    (is_plain && takes(row)).then_some(Step {
        command,
        kind: kind_of(row),
        joins: row.has(flag::SUBSCRIBES),
        hash: 0,
    })
}
