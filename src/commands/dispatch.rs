//! From a parsed request to its handler (Redis: `processCommand`, `call`).

use log::{trace, warn};

use super::access::check_access;
use super::arguments::shown;
use super::observe::{feed_monitors, record_call};
use crate::client::{ClientId, Hold};
use crate::command_table::{CommandId, Unknown, flag};
use crate::resp::Argv;
use crate::server::{Outcome, Server, Stop};
use crate::time::SECOND;

/// The most of a client's text that an error repeats.
const ECHOED_BYTES: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// It was a publish, and passed every check.
    Published,
    /// The same request is to be presented again: it is held, or only partly run.
    Later,
}

/// Checks a request, then runs it, queues it, holds it or refuses it.
#[inline]
pub fn process_command(server: &mut Server, id: ClientId, argv: &Argv) -> Progress {
    let number = match server.commands.lookup(argv) {
        Ok(number) => number,
        Err(_) if server.clients[id].answers.is_some() => return await_answers(server, id),
        Err(unknown) => return reject_unknown(server, id, argv, unknown),
    };
    let command = server.commands[number];
    let client = &mut server.clients[id];
    client.last_command = Some(number);
    if client.resume_at.is_none() {
        if client.answers.is_some() && !command.has(flag::PUBLISHES) {
            return await_answers(server, id);
        }
        trace!(
            "{client}: calls {} with {} arguments",
            command.name,
            argv.len() - 1
        );
        if let Err(Stop::Error(text)) = admit(server, id, number, argv) {
            return reject(server, id, Some(number), &text);
        }
        let queued = |server: &Server| server.clients[id].transaction.as_ref().map(|all| all.flags);
        let publishes = |server: &Server| {
            let in_exec = queued(server)
                .filter(|_| command.name == "exec")
                .unwrap_or(0);
            (command.flags | in_exec) & flag::PUBLISHES != 0
        };
        if server.is_paused(publishes) {
            server.clients[id].hold = Some(Hold::Paused);
            return Progress::Later;
        }
        if let Some(transaction) = &mut server.clients[id].transaction
            && !command.has(flag::NOT_QUEUED)
        {
            transaction.push(number, command.flags, argv);
            server.clients.reply(id).status("QUEUED");
            return Progress::Done;
        }
    }
    call(server, id, number, argv)
}

/// In a relay, only a publish may follow publishes that have no answer yet.
fn await_answers(server: &mut Server, id: ClientId) -> Progress {
    server.clients[id].hold = Some(Hold::Upstream);
    Progress::Later
}

/// The checks on a known command, in Redis's order.
#[inline]
fn admit(server: &mut Server, id: ClientId, number: CommandId, argv: &Argv) -> Outcome {
    let command = server.commands[number];
    if !command.takes(argv.len()) {
        return Err(format!(
            "ERR wrong number of arguments for '{}' command",
            command.name
        )
        .into());
    }
    if server.needs_auth(id) && !command.has(flag::NO_AUTH) {
        return Err("NOAUTH Authentication required.".into());
    }
    if command.has(flag::NO_MULTI) && server.clients[id].transaction.is_some() {
        return Err("ERR Command not allowed inside a transaction".into());
    }
    check_access(server, id, number, argv)?;
    if command.has(flag::DENYOOM) && server.is_out_of_memory() {
        return Err("OOM command not allowed when used memory > 'maxmemory'.".into());
    }
    let client = &server.clients[id];
    if client.is_in_subscribed_mode() && !command.has(flag::WHILE_SUBSCRIBED) {
        return Err(format!(
            "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET \
             are allowed in this context",
            command.name
        )
        .into());
    }
    if client.monitor && command.has(flag::PUBLISHES | flag::READONLY) {
        return Err("ERR Replica can't interact with the keyspace".into());
    }
    Ok(())
}

/// Runs a command that has passed its checks, and accounts for it.
#[inline]
pub fn call(server: &mut Server, id: ClientId, number: CommandId, argv: &Argv) -> Progress {
    let command = server.commands[number];
    let handler = command
        .handler
        .expect("a bare container fails the arity check");
    server.switch_run(number);
    let started = server.now();
    let progress = match handler(server, id, argv) {
        Ok(()) if !command.has(flag::PUBLISHES) => Progress::Done,
        Ok(()) if server.join_run(1) => return Progress::Published,
        Ok(()) => Progress::Published,
        Err(Stop::Suspended) => {
            server.read_clock();
            server.stats.commands[number].time += server.now() - started;
            return Progress::Later;
        }
        Err(Stop::Error(text)) => {
            server.stats.commands[number].failed += 1;
            server.reply_error(id, &text);
            Progress::Done
        }
    };
    record_call(server, id, number, argv, started);
    feed_monitors(server, id, number, argv);
    server.announce_changes();
    progress
}

/// Refuses a request, which spoils a transaction (Redis: `rejectCommand`).
#[cold]
fn reject(server: &mut Server, id: ClientId, number: Option<CommandId>, text: &[u8]) -> Progress {
    if let Some(number) = number {
        server.stats.commands[number].rejected += 1;
    }
    let transaction = &mut server.clients[id].transaction;
    if number.is_some_and(|number| server.commands[number].name == "exec") {
        *transaction = None;
        let cause = text.strip_prefix(b"ERR ").unwrap_or(text);
        server.reply_error(
            id,
            &[b"EXECABORT Transaction discarded because of: ", cause].concat(),
        );
    } else {
        if let Some(transaction) = transaction {
            transaction.spoilt = true;
        }
        server.reply_error(id, text);
    }
    Progress::Done
}

#[cold]
fn reject_unknown(server: &mut Server, id: ClientId, argv: &Argv, unknown: Unknown) -> Progress {
    if argv.is(0, "post") || argv.is(0, "host:") {
        refuse_http(server, id);
        return Progress::Done;
    }
    server.clients[id].last_command = None;
    let text = match unknown {
        Unknown::Command => unknown_command(argv),
        Unknown::Subcommand => {
            let (parent, child) = (argv[0].to_ascii_uppercase(), shown(&argv[1], ECHOED_BYTES));
            [
                b"ERR unknown subcommand '",
                child,
                b"'. Try ",
                &parent,
                b" HELP.",
            ]
            .concat()
        }
    };
    reject(server, id, None, &text)
}

fn unknown_command(argv: &Argv) -> Vec<u8> {
    let mut text = [
        b"ERR unknown command '",
        shown(&argv[0], ECHOED_BYTES),
        b"'",
    ]
    .concat();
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

/// A web page can make a browser send us an HTTP request whose body is commands.
fn refuse_http(server: &mut Server, id: ClientId) {
    if server
        .http_warned
        .is_none_or(|then| server.now() - then > 60 * SECOND)
    {
        server.http_warned = Some(server.now());
        warn!(
            "Closing {}: it sent an HTTP request, which may be an attack",
            server.clients[id]
        );
    }
    server.clients.close_async(id);
}
