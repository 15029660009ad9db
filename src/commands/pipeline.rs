//! The fast lane for pipelined publishes. Redis has none: it checks every command in full.
//!
//! A client's PUBLISH has just passed every check. As long as only more of the same follow, nothing
//! that those checks looked at can change, but for the channel. So the rest are taken in batches,
//! with one check for each channel and one turn through the statistics for each batch.

use log::{Level, log_enabled};

use super::access::permission;
use super::observe::record_call;
use crate::client::{Client, ClientId, Kind};
use crate::command_table::{CommandId, flag};
use crate::pubsub::BATCH_MESSAGES;
use crate::resp::Repeat;
use crate::server::Server;

/// A batch ends once it has this many bytes of requests.
const BATCH_BYTES: usize = 16 * 1024;
const LONGEST_REPLY: usize = ":4294967295\r\n".len();

/// Runs a batch of the publishes at the start of `input` that repeat the command of `model`,
/// which was the client's last. Returns their number and their length, which may be zero.
pub fn publish_more(
    server: &mut Server,
    id: ClientId,
    model: &Repeat,
    input: &[u8],
    most_bytes: usize,
) -> (usize, usize) {
    let client = &server.clients[id];
    let Some(number) = client.last_command.filter(|_| may_batch(server, client)) else {
        return (0, 0);
    };
    let kind = if server.commands[number].has(flag::SHARDED) {
        Kind::Shard
    } else {
        Kind::Channel
    };
    let is_free = server.acl.unrestricted(client.user) && !server.config.notify_pubsub_events;

    let mut messages = [const { Repeat::EMPTY }; BATCH_MESSAGES];
    let (mut count, mut length, mut checked) = (0, 0, model.channel());
    while count < BATCH_MESSAGES
        && length < most_bytes.min(BATCH_BYTES)
        && let Some(message) = model.next(&input[length..])
        && (is_free || message.channel() == checked || is_allowed(server, id, number, &message))
    {
        (length, checked) = (length + message.len(), message.channel());
        messages[count] = message;
        count += 1;
    }
    if count == 0 {
        return (0, 0);
    }

    let (started, most_work, messages) = (server.now(), server.work_per_run(), &messages[..count]);
    let (done, work) =
        server
            .pubsub
            .publish_batch(&mut server.clients, id, kind, messages, most_work);
    server.note_work(work);
    // A batch ends with any message that was heavy, so that is the one for the slow log.
    if !server.join_run(done) {
        record_call(server, id, number, &messages[done - 1].argv(), started);
    }
    (done, messages[..done].iter().map(Repeat::len).sum())
}

fn may_batch(server: &Server, client: &Client) -> bool {
    let limits = &server.clients.limits;
    let most_backlog = limits.reply_backlog.min(limits.of(client).lowest());
    let is_watched = server.work_per_run() == 0 || log_enabled!(Level::Trace);
    server.relay.is_none()
        && !is_watched
        // A message to the publisher itself has its place between two replies.
        && !client.is_subscribed()
        // Near a limit of its own, it must be held or cut at the exact request.
        && client.output.len() + BATCH_MESSAGES * LONGEST_REPLY < most_backlog
}

/// A refusal is left to the full checks, which know how to report it.
fn is_allowed(server: &Server, id: ClientId, number: CommandId, message: &Repeat) -> bool {
    !server.is_reserved(message.channel())
        && permission(server, server.clients[id].user, number, &message.argv()).is_ok()
}
