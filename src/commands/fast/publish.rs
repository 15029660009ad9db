//! The lane for pipelined publishes. Only a change of channel needs another check.
//!
//! Inside MULTI a batch is queued as it came, so that EXEC can run it as a batch again.

use super::batch::{Batch, LONGEST_COUNT, is_watched};
use crate::client::{Client, ClientId, Kind, Transaction};
use crate::command_table::CommandId;
use crate::commands::access::{permission, work_to_check};
use crate::commands::observe::record_call;
use crate::commands::pubsub::check_publish;
use crate::name::is_same;
use crate::pubsub::BATCH_MESSAGES;
use crate::resp::Repeat;
use crate::server::{Ran, Server, kind_of};
use crate::work::Work;

/// Publishes or queues a batch of the requests that repeat `model`.
#[inline]
pub fn run<'a>(
    server: &mut Server,
    id: ClientId,
    model: &Repeat<'a>,
    input: &'a [u8],
    most_bytes: usize,
) -> Option<Ran> {
    // Publishes often alternate with other commands, and even an empty batch takes time.
    model.next(input)?;
    let number = server.clients[id].last_command?;
    if !may_batch(server, &server.clients[id]) {
        return None;
    }
    let mut batch = Batch::new();
    fill(server, id, number, &mut batch, model, input, most_bytes);
    let whole = batch.whole()?;
    if server.clients[id].phase.is_in_transaction() {
        queue_batch(server, id, number, &input[..whole.bytes], batch.requests()).and(Some(whole))
    } else {
        publish_batch(server, id, number, batch.requests())
    }
}

/// Runs a batch of a transaction's publishes, from its command `at` on, if they were queued as
/// one. Returns how many that was.
pub fn run_queued_batch(
    server: &mut Server,
    id: ClientId,
    transaction: &Transaction,
    at: usize,
) -> Option<usize> {
    let bytes = transaction.batch_from(at)?;
    let (number, _) = transaction.command(at);
    let model = &Repeat::first(bytes)?;
    // The rules may have changed since it was queued.
    if server.commands.is_replaced(number) || !is_allowed(server, id, number, model) {
        return None;
    }
    server.switch_streak(number);
    if !may_batch(server, &server.clients[id]) {
        return None;
    }
    let mut batch = Batch::new();
    fill(server, id, number, &mut batch, model, bytes, bytes.len());
    batch.whole()?;
    let ran = publish_batch(server, id, number, batch.requests())?;
    server.charge(Work::BATCHED_REQUEST * ran.requests);
    Some(ran.requests)
}

/// Fills a batch for as long as its channels are allowed, and checking them is quick.
#[inline]
fn fill<'a>(
    server: &mut Server,
    id: ClientId,
    number: CommandId,
    batch: &mut Batch<'a, 3>,
    model: &Repeat<'a>,
    input: &'a [u8],
    most_bytes: usize,
) {
    let user = server.clients[id].user;
    let allows_any = server.acl.unrestricted(user) && !server.reserves_names();
    let mut checked = model.channel();
    let mut checking = Work::NONE;
    batch.fill(model, input, most_bytes, |message| {
        if allows_any || is_same(message.channel(), checked) {
            return true;
        }
        checked = message.channel();
        checking += work_to_check(server, user, checked);
        checking <= server.work_per_streak() && is_allowed(server, id, number, message)
    });
    server.note_work(checking);
}

fn queue_batch(
    server: &mut Server,
    id: ClientId,
    number: CommandId,
    bytes: &[u8],
    messages: &[Repeat],
) -> Option<()> {
    // Each QUEUED then has to wait its turn.
    if server.is_owed_replies(id) {
        return None;
    }
    let transaction = server.clients[id].phase.queuing()?;
    transaction.push_batch(number, bytes, messages);
    let mut reply = server.clients.reply(id);
    reply.repeat(b"+QUEUED\r\n", messages.len());
    Some(())
}

fn publish_batch(
    server: &mut Server,
    id: ClientId,
    number: CommandId,
    messages: &[Repeat],
) -> Option<Ran> {
    let kind = kind_of(server.commands[number]);
    let started = server.now();
    let done = if server.commands.is_replaced(number) {
        server.ask_extensions(|hooks, server| hooks.publish_batch(server, id, kind, messages))?
    } else {
        let most_work = server.work_per_streak();
        let clients = &mut server.clients;
        let batch = server
            .pubsub
            .publish_batch(clients, Some(id), kind, messages, most_work);
        server.note_work(batch.work);
        batch.messages
    };
    let last = messages[..done].last()?;
    // A batch ends with any message that was heavy, so that is the one for the slow log.
    if !server.join_streak(done) {
        record_call(server, id, number, &last.argv(), started);
    }
    Some(Ran {
        requests: done,
        bytes: messages[..done].iter().map(Repeat::len).sum(),
    })
}

fn may_batch(server: &Server, client: &Client) -> bool {
    let limits = &server.clients.limits;
    let most_backlog = limits.reply_backlog.min(limits.of(client).lowest());
    !is_watched(server)
        && !server.clients.needs_writes()
        // A message to the publisher itself has its place between two replies.
        && !client.is_subscribed()
        // Near a limit of its own, it must be parked or cut at the exact request.
        && client.backlog() + BATCH_MESSAGES * LONGEST_COUNT < most_backlog
}

/// A refusal is left to the full checks, which know how to report it.
fn is_allowed(server: &Server, id: ClientId, number: CommandId, message: &Repeat) -> bool {
    check_publish(server, Kind::Channel, message.channel()).is_ok()
        && permission(server, server.clients[id].user, number, &message.argv()).is_ok()
}
