//! The fast lane for pipelined publishes. Redis has none: it checks every command in full.
//!
//! A client's PUBLISH has just passed every check. As long as only more of the same follow, nothing
//! that those checks looked at can change, but for the channel. So the rest are taken in batches,
//! with one check for each channel and one turn through the statistics for each batch.
//!
//! Inside MULTI a batch is queued as it came, so that EXEC can run it as a batch again. Repeats of a
//! command that the server's extension hands on are batched too.

use log::{Level, log_enabled};

use super::access::{permission, work_to_check};
use super::churn;
use super::observe::record_call;
use super::pubsub::check_publish;
use crate::client::{Client, ClientId, Kind, Transaction};
use crate::command_table::{CommandId, flag};
use crate::name::is_same;
use crate::pubsub::BATCH_MESSAGES;
use crate::resp::{Repeat, Series};
use crate::server::{Progress, Ran, Server};
use crate::work::Work;

/// A batch ends once it has this many bytes of requests.
const BATCH_BYTES: usize = 16 * 1024;
const LONGEST_REPLY: usize = ":4294967295\r\n".len();

/// Follows one client through one stretch of its input.
#[derive(Default)]
pub struct FastLane<'a> {
    /// The last request, if it was a publish.
    model: Option<Repeat<'a>>,
    /// The same, if it was passed.
    series: Option<Series<'a>>,
    /// Whether it subscribed or unsubscribed.
    is_churning: bool,
}

impl<'a> FastLane<'a> {
    /// Takes note of the request at the start of `input`, which went the plain way.
    #[inline]
    pub fn follow(&mut self, progress: Progress, input: &'a [u8], length: usize) {
        let may_repeat = progress == Progress::Published && length < input.len();
        self.model = may_repeat.then(|| Repeat::first(input)).flatten();
        let may_repeat = progress == Progress::Passed && length < input.len();
        self.series = may_repeat.then(|| Series::first(input)).flatten();
        self.is_churning = progress == Progress::Subscribed;
    }

    /// Runs a batch of the requests at the start of `input`, if they are like the last.
    #[inline]
    pub fn run(
        &self,
        server: &mut Server,
        id: ClientId,
        input: &[u8],
        most_bytes: usize,
    ) -> Option<Ran> {
        if let Some(series) = &self.series {
            return pass_batch(server, id, series, input, most_bytes);
        }
        if self.is_churning {
            return churn::run_batch(server, id, input);
        }
        let model = self.model.as_ref()?;
        let number = server.clients[id].last_command?;
        let mut messages = [const { Repeat::EMPTY }; BATCH_MESSAGES];
        let input = Input {
            model,
            bytes: input,
            most_bytes,
        };
        let messages = take_batch(server, id, number, &input, &mut messages)?;
        if server.clients[id].phase.is_in_transaction() {
            queue_batch(server, id, number, input.bytes, messages)
        } else {
            publish_batch(server, id, number, messages)
        }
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
    let mut messages = [const { Repeat::EMPTY }; BATCH_MESSAGES];
    let input = Input {
        model,
        bytes,
        most_bytes: BATCH_BYTES,
    };
    let messages = take_batch(server, id, number, &input, &mut messages)?;
    let ran = publish_batch(server, id, number, messages)?;
    server.charge(Work::BATCHED_REQUEST * ran.requests);
    Some(ran.requests)
}

/// Requests that may repeat the command of `model`, which has passed its checks.
struct Input<'a, 'm> {
    model: &'m Repeat<'a>,
    bytes: &'a [u8],
    most_bytes: usize,
}

/// Fills `messages` from the start of the input, as far as they pass. Gives those, if any do.
#[inline]
fn take_batch<'a, 'b>(
    server: &mut Server,
    id: ClientId,
    number: CommandId,
    input: &Input<'a, '_>,
    messages: &'b mut [Repeat<'a>; BATCH_MESSAGES],
) -> Option<&'b [Repeat<'a>]> {
    let Input {
        model,
        bytes: input,
        most_bytes,
    } = *input;
    let client = &server.clients[id];
    if !may_batch(server, client) {
        return None;
    }
    let allows_any = server.acl.unrestricted(client.user) && !server.reserves_names();

    let mut count = 0;
    let mut length = 0;
    let mut checked = model.channel();
    let mut checking = Work::NONE;
    while count < BATCH_MESSAGES
        && length < most_bytes.min(BATCH_BYTES)
        && let Some(message) = model.next(&input[length..])
    {
        // Stored before it is borrowed. A copy by way of the stack would stall the processor.
        messages[count] = message;
        let message = &messages[count];
        let channel = message.channel();
        if !allows_any && !is_same(channel, checked) {
            checking += work_to_check(server, client.user, channel);
            if checking > server.work_per_streak() || !is_allowed(server, id, number, message) {
                break;
            }
            checked = channel;
        }
        length += message.len();
        count += 1;
    }
    server.note_work(checking);
    (count > 0).then_some(&messages[..count])
}

fn pass_batch(
    server: &mut Server,
    id: ClientId,
    series: &Series,
    input: &[u8],
    most_bytes: usize,
) -> Option<Ran> {
    let mut requests = 0;
    let mut bytes = 0;
    while bytes < most_bytes.min(BATCH_BYTES)
        && let Some(length) = series.next(&input[bytes..])
    {
        requests += 1;
        bytes += length;
    }
    let hooks = server.hooks();
    let is_passed = requests > 0 && hooks.pass_batch(server, id, &input[..bytes], requests);
    is_passed.then_some(Ran { requests, bytes })
}

fn queue_batch(
    server: &mut Server,
    id: ClientId,
    number: CommandId,
    input: &[u8],
    messages: &[Repeat],
) -> Option<Ran> {
    // Each QUEUED then has to wait its turn.
    if server.clients[id].is_owed_replies {
        return None;
    }
    let transaction = server.clients[id].phase.queuing()?;
    let bytes = messages.iter().map(Repeat::len).sum();
    transaction.push_batch(number, &input[..bytes], messages);
    server
        .clients
        .reply(id)
        .repeat(b"+QUEUED\r\n", messages.len());
    Some(Ran {
        requests: messages.len(),
        bytes,
    })
}

fn publish_batch(
    server: &mut Server,
    id: ClientId,
    number: CommandId,
    messages: &[Repeat],
) -> Option<Ran> {
    let kind = if server.commands[number].has(flag::SHARDED) {
        Kind::Shard
    } else {
        Kind::Channel
    };
    let started = server.now();
    let done = if server.commands.is_replaced(number) {
        server.hooks().publish_batch(server, id, kind, messages)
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
    let is_watched = server.work_per_streak() == Work::NONE || log_enabled!(Level::Trace);
    !is_watched
        && !server.clients.needs_writes()
        // A message to the publisher itself has its place between two replies.
        && !client.is_subscribed()
        // Near a limit of its own, it must be parked or cut at the exact request.
        && client.backlog() + BATCH_MESSAGES * LONGEST_REPLY < most_backlog
}

/// A refusal is left to the full checks, which know how to report it.
fn is_allowed(server: &Server, id: ClientId, number: CommandId, message: &Repeat) -> bool {
    check_publish(server, Kind::Channel, message.channel()).is_ok()
        && permission(server, server.clients[id].user, number, &message.argv()).is_ok()
}
