//! Bytes in, commands out (Redis: `readQueryFromClient`, `processInputBuffer`).
//!
//! All clients are read into one buffer, and their requests run from there without being copied.
//! Only what cannot run yet moves to the client's own [`Query`].

use log::debug;

use crate::client::{ClientId, Hold, Life, Query, Reason, ReplyMode};
use crate::commands::{Progress, process_command, publish_more};
use crate::resp::{self, Parsed, Parser, Repeat};
use crate::server::Server;

/// The most that one read takes. It holds several large messages, so that they share a write.
const READ_BYTES: usize = 320 * 1024;
/// Room in front of a read for the unfinished request from the one before.
const HEADROOM: usize = 2048;
/// The work of parsing and dispatching a request or a batch, and more for each request in it.
const REQUEST_WORK: usize = 12;
const REPEAT_WORK: usize = 3;
/// This many requests run however late it is, so that a short pipeline's effect is never a matter
/// of timing. So do all from a client that has yet to log in, which its output limit keeps few.
const UNINTERRUPTED_REQUESTS: usize = 4;

/// The read buffer that all clients share.
pub struct Input {
    buffer: Box<[u8]>,
    /// An empty query, lent to each client that has none.
    spare: Option<Box<Query>>,
}

impl Default for Input {
    fn default() -> Self {
        Self {
            buffer: vec![0; HEADROOM + READ_BYTES].into(),
            spare: None,
        }
    }
}

impl Input {
    /// Where to read to.
    pub fn space(&mut self) -> &mut [u8] {
        &mut self.buffer[HEADROOM..]
    }
}

/// What came of running a client's input.
#[derive(Default)]
pub struct Batch {
    /// The length of the requests that ran.
    pub consumed: usize,
    /// It stopped before the input ran out, so there is no need to read before the next batch.
    pub interrupted: bool,
    /// It published.
    pub published: bool,
}

/// Runs the requests in a client's query and in the `fresh` bytes at the start of
/// [`Input::space`], until the slice of time is over or `most_bytes` are consumed.
pub fn process_input(
    server: &mut Server,
    input: &mut Input,
    id: ClientId,
    fresh: usize,
    most_bytes: usize,
) -> Batch {
    let own = server.clients[id].query.take();
    let mut query = own.or_else(|| input.spare.take()).unwrap_or_default();
    let published_before = server.pubsub.totals.published;
    server.clients.current = Some(id);
    server.read_clock();

    let end = HEADROOM + fresh;
    let mut batch;
    if let Some(start) = HEADROOM.checked_sub(query.pending().len()) {
        input.buffer[start..HEADROOM].copy_from_slice(query.pending());
        query.consume(HEADROOM - start);
        batch = run_requests(
            server,
            id,
            &mut query.parser,
            &input.buffer[start..end],
            most_bytes,
        );
        query.append(&input.buffer[start + batch.consumed..end]);
    } else {
        query.append(&input.buffer[HEADROOM..end]);
        let (parser, pending) = query.parser_and_pending();
        batch = run_requests(server, id, parser, pending, most_bytes);
        query.consume(batch.consumed);
    }

    server.read_clock();
    server.clients.current = None;
    batch.published = server.pubsub.totals.published != published_before;
    keep_query(server, input, id, query);
    server.clients[id].last_interaction = server.now();
    server.clients.schedule_write(id, batch.published);
    batch
}

fn run_requests(
    server: &mut Server,
    id: ClientId,
    parser: &mut Parser,
    bytes: &[u8],
    most_bytes: usize,
) -> Batch {
    let (mut batch, mut requests) = (Batch::default(), 0);
    // The last request, if it was a publish.
    let mut model = None;
    while batch.consumed < bytes.len() && !batch.interrupted {
        let (input, authenticated) = (&bytes[batch.consumed..], !server.needs_auth(id));
        let (mut count, mut length) = match &model {
            Some(model) => publish_more(server, id, model, input, most_bytes - batch.consumed),
            None => (0, 0),
        };
        if count == 0 {
            let Some(progress) = run_request(server, id, parser, input) else {
                break;
            };
            if progress == Progress::Later {
                check_backlog(server, id);
                batch.interrupted = true;
                break;
            }
            (count, length) = (1, parser.reset());
            let may_repeat = progress == Progress::Published && length < input.len();
            model = if may_repeat {
                Repeat::first(input)
            } else {
                None
            };
        }
        (batch.consumed, requests) = (batch.consumed + length, requests + count);
        let may_go_on = end_requests(server, id, count);
        let is_late = server.charge(REQUEST_WORK + count * REPEAT_WORK)
            && requests >= UNINTERRUPTED_REQUESTS
            && authenticated;
        let stops = !may_go_on || is_late || batch.consumed >= most_bytes;
        batch.interrupted = stops && batch.consumed < bytes.len();
    }
    batch
}

/// Parses and runs the request at the start of `input`. Gives nothing if that is unfinished, or
/// so bad that the client is closed.
#[inline]
fn run_request(
    server: &mut Server,
    id: ClientId,
    parser: &mut Parser,
    input: &[u8],
) -> Option<Progress> {
    let max_bulk_len = server.config.proto_max_bulk_len;
    match parser.parse(
        input,
        resp::Limits {
            max_bulk_len,
            authenticated: !server.needs_auth(id),
        },
    ) {
        Ok(Parsed::Request) => {}
        Ok(Parsed::Incomplete) => return None,
        Err(error) => {
            debug!(
                "{} from {}",
                error.message().escape_ascii(),
                server.clients[id]
            );
            server.reply_error(id, &error.message());
            server.close_after_reply(id);
            return None;
        }
    }
    let (argv, limit) = (parser.argv(input), server.clients.limits.query);
    // An argument may have gone past the limit and come to its end in the same read.
    if parser.parsed_len() > limit && argv.from(0).any(|argument| argument.len() > limit) {
        server.clients.evict(id, Reason::QueryLimit, limit);
        return None;
    }
    Some(if argv.len() == 0 {
        Progress::Done
    } else {
        process_command(server, id, &argv)
    })
}

/// Readies a client for its next request (Redis: `resetClient`). Returns whether that may run.
#[inline]
fn end_requests(server: &mut Server, id: ClientId, count: usize) -> bool {
    let reply_alarm = server.clients.limits.reply_alarm;
    let client = &mut server.clients[id];
    client.traffic.commands += count as u64;
    client.reply_mode = match client.reply_mode {
        ReplyMode::SkipNext => ReplyMode::SkipThis,
        ReplyMode::SkipThis => ReplyMode::On,
        lasting => lasting,
    };
    server.clients.send_own_messages(id);
    if server.clients[id].output.len() >= reply_alarm {
        check_backlog(server, id);
    }
    let client = &server.clients[id];
    client.life == Life::Open && client.hold.is_none()
}

/// Cuts or holds a client that sends requests faster than it reads their replies.
fn check_backlog(server: &mut Server, id: ClientId) {
    let (backlog, limits) = (server.clients[id].output.len(), &server.clients.limits);
    let (before_auth, reply_backlog) = (limits.before_auth(), limits.reply_backlog);
    if server.needs_auth(id) && backlog >= before_auth {
        server.clients.evict(id, Reason::HardLimit, before_auth);
    } else if backlog >= reply_backlog && server.clients[id].life == Life::Open {
        server.clients[id]
            .hold
            .get_or_insert(Hold::Backlog(reply_backlog));
    }
    server.clients.check_output_limits(id);
}

/// Gives a client back what is left of its input, if anything is, and if that is within limits.
fn keep_query(server: &mut Server, input: &mut Input, id: ClientId, query: Box<Query>) {
    let (most_unparsed, most_in_all) = (server.clients.limits.query, server.clients.limits.request);
    let client = &mut server.clients[id];
    let unparsed = query.pending().len() - query.parser.parsed_len();
    let too_much = unparsed + client.transaction_bytes() > most_unparsed
        || query.pending().len() + query.parser.capacity() / 2 > most_in_all;
    if query.pending().is_empty() {
        input.spare = Some(query).filter(|query| query.capacity() <= 4 * HEADROOM);
    } else if client.life == Life::Open {
        client.query = Some(query);
    }
    server.clients.account(id);
    if too_much {
        server.clients.evict(id, Reason::QueryLimit, most_unparsed);
    }
}
