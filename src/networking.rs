//! Bytes in, commands out (Redis: `readQueryFromClient`, `processInputBuffer`).
//!
//! All clients are read into one buffer, and their requests run from there without being copied.
//! Only what cannot run yet moves to the client's own [`Query`].
//!
//! [`process_input`] puts a client's old and fresh bytes together. [`run_requests`] goes through
//! them, and [`run_request`] parses one request and hands it to the dispatcher. A client may have to
//! stop after any request: its slice of time is over, it is parked, or it is being closed.

use log::debug;

use crate::client::{ClientId, Query, Reason, Wait};
use crate::commands::{FastLane, process_command, resume_command};
use crate::resp::{self, Parsed, Parser};
use crate::server::{Progress, Ran, Server};
use crate::work::Work;

/// The most that one read takes. It holds several large messages, so that they share a write.
const READ_BYTES: usize = 320 * 1024;
/// Room in front of a read for the unfinished request from the one before.
const HEADROOM: usize = 16 * 1024;
/// Keeping this much of a client's input or replies cannot wait for the end of the turn to be weighed.
const LARGE_BUFFER: usize = 256 * 1024;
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

    /// The same, for a read of at most `bytes`.
    pub fn space_for(&mut self, bytes: usize) -> &mut [u8] {
        &mut self.space()[..bytes.min(READ_BYTES)]
    }
}

/// What came of running a client's input.
#[derive(Default)]
pub struct Processed {
    /// The length of the requests that ran.
    pub consumed: usize,
    requests: usize,
    /// It stopped before the input ran out, so it can go on without another read.
    pub interrupted: bool,
    pub published: bool,
    /// Its next request would publish, and the round is full.
    pub needs_next_round: bool,
}

/// Runs the requests in a client's query and in the `fresh` bytes at the start of
/// [`Input::space`], until the deadline passes or `most_bytes` are consumed.
pub fn process_input(
    server: &mut Server,
    input: &mut Input,
    id: ClientId,
    fresh: usize,
    most_bytes: usize,
) -> Processed {
    // Its rights have changed, and nothing may run until its subscriptions are checked.
    if server.clients[id].phase.is_under_review() {
        keep_input(server, input, id, fresh);
        return Processed {
            interrupted: true,
            ..Processed::default()
        };
    }
    let mut query = take_query(server, input, id);
    let published_before = server.pubsub.totals.published;
    server.clients.current = Some(id);
    server.read_clock();

    // The old bytes and the fresh must lie together, and the smaller part is the one to move.
    let end = HEADROOM + fresh;
    let mut processed;
    if let Some(start) = HEADROOM.checked_sub(query.pending().len()) {
        input.buffer[start..HEADROOM].copy_from_slice(query.pending());
        query.consume(HEADROOM - start);
        let bytes = &input.buffer[start..end];
        processed = run_requests(server, id, &mut query.parser, bytes, most_bytes);
        query.append(&bytes[processed.consumed..]);
    } else {
        query.append(&input.buffer[HEADROOM..end]);
        let (parser, bytes) = query.parser_and_pending();
        processed = run_requests(server, id, parser, bytes, most_bytes);
        query.consume(processed.consumed);
    }

    server.read_clock();
    server.clients.current = None;
    processed.published = server.pubsub.totals.published != published_before;
    // When memory is short, only a few clients at a time may be in the middle of a large request.
    if processed.consumed > 0 && !server.clients[id].phase.is_in_transaction() {
        server.end_large_request(id);
    }
    keep_query(server, input, id, query);
    server.clients[id].last_interaction = server.now();
    // Nothing is written here. A publisher's replies go behind the messages that it has queued.
    server.clients.schedule_write(id, processed.published);
    processed
}

/// Moves the `fresh` bytes to the end of a client's query, for a later turn to run.
pub fn keep_input(server: &mut Server, input: &mut Input, id: ClientId, fresh: usize) {
    let mut query = take_query(server, input, id);
    query.append(&input.buffer[HEADROOM..HEADROOM + fresh]);
    server.clients[id].query = Some(query);
    server.clients[id].last_interaction = server.now();
    server.clients.account(id);
}

/// A client's query, or an empty one that is lent to it.
fn take_query(server: &mut Server, input: &mut Input, id: ClientId) -> Box<Query> {
    let own = server.clients[id].query.take();
    own.or_else(|| input.spare.take()).unwrap_or_default()
}

/// Runs one request after another, until the input ends or the client has to stop.
fn run_requests(
    server: &mut Server,
    id: ClientId,
    parser: &mut Parser,
    bytes: &[u8],
    most_bytes: usize,
) -> Processed {
    let mut processed = Processed::default();
    let mut may_go_on = true;
    while may_go_on && processed.consumed < bytes.len() {
        let input = &bytes[processed.consumed..];
        let was_logged_in = !server.needs_auth(id);
        let Some(progress) = run_request(server, id, parser, input) else {
            return processed;
        };
        // In these two cases the request stays first in the input.
        if progress == Progress::Parked {
            check_backlog(server, id);
            break;
        } else if progress == Progress::NextRound {
            processed.needs_next_round = true;
            break;
        }
        let ran = Ran {
            requests: 1,
            bytes: parser.reset(),
        };
        may_go_on = end_requests(server, id, ran, &mut processed, was_logged_in, most_bytes);

        // That is all that Redis does. More requests of the same kind can share the checks that
        // this one has passed.
        if processed.consumed < bytes.len()
            && progress == Progress::Accepted
            && let Some(lane) = FastLane::after(server, id, input)
        {
            while may_go_on
                && let rest @ [_, ..] = &bytes[processed.consumed..]
                && let Some(ran) = lane.run(server, id, rest, most_bytes - processed.consumed)
            {
                may_go_on = end_requests(server, id, ran, &mut processed, true, most_bytes);
            }
        }
    }
    processed.interrupted = processed.consumed < bytes.len();
    processed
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
    let limits = resp::Limits {
        max_bulk_len: server.config.proto_max_bulk_len,
        authenticated: !server.needs_auth(id),
    };
    match parser.parse(input, limits) {
        Ok(Parsed::Request) => {}
        Ok(Parsed::Incomplete) => return None,
        Err(error) => {
            let text = error.message();
            debug!("{} from {}", text.escape_ascii(), server.clients[id]);
            // Nobody can tell where the next request begins, so the connection has to end.
            server.reply_error(id, &text);
            server.close_after_reply(id);
            return None;
        }
    }
    let argv = parser.argv(input);

    // An argument may have gone past the limit and come to its end in the same read.
    let limit = server.clients.limits.query;
    if parser.parsed_len() > limit && argv.from(0).any(|argument| argument.len() > limit) {
        server.clients.evict(id, Reason::QueryLimit, limit);
        return None;
    }
    // A long command goes on where it stopped. An empty request, such as a blank line, has no
    // reply.
    Some(match server.clients[id].phase.unpark() {
        Some(unfinished) => resume_command(server, id, unfinished, &argv),
        None if argv.len() == 0 => Progress::Done,
        None => process_command(server, id, &argv),
    })
}

/// Counts what `ran`, and readies the client for its next request (Redis: `resetClient`). Returns
/// whether that may run in this turn.
#[inline(always)]
fn end_requests(
    server: &mut Server,
    id: ClientId,
    ran: Ran,
    processed: &mut Processed,
    was_logged_in: bool,
    most_bytes: usize,
) -> bool {
    processed.consumed += ran.bytes;
    processed.requests += ran.requests;
    let client = &mut server.clients[id];
    client.traffic.commands += ran.requests as u64;
    client.reply_mode = client.reply_mode.for_next_request();
    if client.backlog() >= server.clients.limits.reply_alarm {
        check_backlog(server, id);
    }

    let is_late = server.charge(Work::REQUEST + Work::BATCHED_REQUEST * ran.requests);
    let yields = is_late && was_logged_in && processed.requests >= UNINTERRUPTED_REQUESTS;
    let client = &server.clients[id];
    client.is_open() && client.phase.may_run() && !yields && processed.consumed < most_bytes
}

/// Cuts or parks a client that sends requests faster than it reads their replies.
fn check_backlog(server: &mut Server, id: ClientId) {
    let backlog = server.clients[id].backlog();
    let before_auth = server.clients.limits.before_auth();
    let reply_backlog = server.clients.limits.reply_backlog;
    // Anyone can connect, so a client that has not logged in may make us hold very little.
    if server.needs_auth(id) && backlog >= before_auth {
        server.clients.evict(id, Reason::HardLimit, before_auth);
    } else if backlog >= reply_backlog && server.clients[id].is_open() {
        let until = Wait::Backlog(reply_backlog);
        server.clients[id].phase.park(until, None);
    }
    server.clients.check_output_limits(id);
    if backlog >= LARGE_BUFFER {
        server.limit_replies_memory();
    }
}

/// Gives a client back what is left of its input, if anything is, and if that is within limits.
fn keep_query(server: &mut Server, input: &mut Input, id: ClientId, query: Box<Query>) {
    let most_unparsed = server.clients.limits.query;
    let most_in_all = server.clients.limits.request;
    let client = &mut server.clients[id];
    let unparsed = query.pending().len() - query.parser.parsed_len();
    let is_too_much = unparsed + client.transaction_bytes() > most_unparsed
        || query.pending().len() + query.parser.capacity() / 2 > most_in_all;
    if query.pending().is_empty() {
        input.spare = Some(query).filter(|query| query.capacity() <= 2 * HEADROOM);
    } else if client.is_open() {
        client.query = Some(query);
    }
    server.clients.account(id);
    if is_too_much {
        server.clients.evict(id, Reason::QueryLimit, most_unparsed);
    }
    if server.clients[id].input_bytes() >= LARGE_BUFFER {
        server.limit_clients_memory();
    }
}
