//! Requests that reach no handler (Redis: `rejectCommand`).
//!
//! A refusal differs from a handler's error in two ways. INFO counts it under `rejected_calls`, and
//! inside MULTI it makes the whole transaction fail.

use log::warn;

use super::advice::advise_on;
use super::arguments::shown;
use crate::client::{ClientId, Wait};
use crate::command_table::{CommandId, Unknown, flag};
use crate::resp::Argv;
use crate::server::{Progress, Server, Stop};
use crate::time::SECOND;

/// The most of a client's text that an error repeats.
const ECHOED_BYTES: usize = 128;

/// Makes a request wait. It stays first in its client's input, and gets every check again.
#[inline]
pub fn park(server: &mut Server, id: ClientId, until: Wait) -> Progress {
    server.clients[id].phase.park(until, None);
    Progress::Parked
}

/// Refuses or parks a request that a check has stopped. `number` is its row, if it has one.
pub fn turn_back(
    server: &mut Server,
    id: ClientId,
    number: Option<CommandId>,
    stop: Stop,
) -> Progress {
    match stop {
        Stop::Error(text) => reject(server, id, number, &text),
        Stop::Retry(until) | Stop::Suspend { until, .. } => park(server, id, until),
    }
}

/// Refuses a request. That spoils a transaction, and ends it if the request was its EXEC.
#[cold]
fn reject(server: &mut Server, id: ClientId, number: Option<CommandId>, text: &[u8]) -> Progress {
    if let Some(number) = number {
        server.stats.commands[number].rejected += 1;
    }
    let phase = &mut server.clients[id].phase;
    if number.is_some_and(|number| server.commands[number].has(flag::RUNS_QUEUE)) {
        phase.discard_transaction();
        server.clients[id].watched_keys = None;
        server.reply_error(id, &aborted_because(text));
    } else {
        if let Some(transaction) = phase.queuing() {
            transaction.spoil();
        }
        server.reply_error(id, text);
    }
    Progress::Done
}

/// The reply to an EXEC that met the error `cause`.
pub fn aborted_because(cause: &[u8]) -> Vec<u8> {
    let cause = cause.strip_prefix(b"ERR ").unwrap_or(cause);
    [b"EXECABORT Transaction discarded because of: ", cause].concat()
}

/// Refuses a request that names no command of ours, unless the server's extension takes it.
#[inline(never)]
pub fn reject_unknown(
    server: &mut Server,
    id: ClientId,
    argv: &Argv,
    unknown: Unknown,
) -> Progress {
    // These are the first words of two lines of an HTTP request, which read as inline commands.
    let is_http = argv.is(0, "post") || argv.is(0, "host:");
    if !is_http
        && let Some(progress) =
            server.ask_extensions(|hooks, server| hooks.unknown_command(server, id, argv))
    {
        return progress;
    }
    // The error must not overtake the replies to earlier requests.
    if server.is_owed_replies(id) {
        return park(server, id, Wait::Extension);
    }
    if is_http {
        refuse_http(server, id);
        return Progress::Done;
    }
    server.clients[id].last_command = None;
    let text = match unknown {
        Unknown::Command => {
            advise_on(server, id, &argv[0]);
            unknown_command(argv)
        }
        Unknown::Subcommand => unknown_subcommand(argv),
    };
    reject(server, id, None, &text)
}

/// The error quotes the first arguments, which often show what a confused client meant to send.
fn unknown_command(argv: &Argv) -> Vec<u8> {
    let name = shown(&argv[0], ECHOED_BYTES);
    let mut text = [b"ERR unknown command '", name, b"'"].concat();
    if argv.len() > 1 {
        text.extend_from_slice(b", with args beginning with: ");
    }
    let end = text.len() + ECHOED_BYTES;
    for argument in argv.from(1) {
        let Some(room @ 1..) = end.checked_sub(text.len()) else {
            break;
        };
        text.extend_from_slice(&[b"'", shown(argument, room), b"' "].concat());
    }
    text
}

/// The error for a container such as CLIENT, whose second word names nothing.
fn unknown_subcommand(argv: &Argv) -> Vec<u8> {
    let parent = argv[0].to_ascii_uppercase();
    let child = shown(&argv[1], ECHOED_BYTES);
    let opening = b"ERR unknown subcommand '";
    [opening, child, b"'. Try ", &parent, b" HELP."].concat()
}

/// A web page can make a browser send us an HTTP request whose body is commands.
fn refuse_http(server: &mut Server, id: ClientId) {
    let now = server.now();
    let last_warning = server.http_warned;
    // One line a minute, so that a page which keeps trying cannot fill the log.
    if last_warning.is_none_or(|then| now - then > 60 * SECOND) {
        server.http_warned = Some(now);
        let client = &server.clients[id];
        warn!("Closing {client}: it sent an HTTP request, which may be an attack");
    }
    server.clients.close_async(id);
}
