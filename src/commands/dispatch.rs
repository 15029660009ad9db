//! From a parsed request to its handler (Redis: `processCommand`, `call`).
//!
//! Every request takes the same steps, so that no handler has to repeat one:
//!
//! 1. Its name is looked up in the command table.
//! 2. [`admit`] checks it against that row, and against the client's rights and state.
//! 3. After MULTI it is queued. Otherwise [`call`] runs the row's handler, and accounts for it.
//!
//! A request may have to wait before or between these steps. Its client is then parked, and the
//! request stays first in the input, to be taken like a new one when the wait is over.

use log::trace;

use super::access::check_access;
use super::arguments::wrong_arity;
use super::observe::{feed_monitors, record_call};
use super::reject::{park, reject_unknown, turn_back};
use super::tracking::end_exception;
use crate::client::{ClientId, Unfinished, Wait};
use crate::command_table::{CommandId, Order, flag};
use crate::resp::Argv;
use crate::server::{Command, Outcome, Progress, Server, Stop, kind_of};

/// Checks a new request, then runs it, queues it, refuses it or makes it wait.
#[inline]
pub fn process_command(server: &mut Server, id: ClientId, argv: &Argv) -> Progress {
    let found = server.commands.lookup(argv);
    // An extension may still have messages that belong before this request's reply, or its error.
    if server.keeps_waiting(id, found.as_ref().ok().copied(), argv) {
        return park(server, id, Wait::Extension);
    }
    let number = match found {
        Ok(number) => number,
        Err(unknown) => return reject_unknown(server, id, argv, unknown),
    };
    let command = server.commands[number];
    server.clients[id].last_command = Some(number);

    // Replies keep the order of their requests.
    if server.commands.order(number) == Order::AfterOwedReplies && server.is_owed_replies(id) {
        return park(server, id, Wait::Extension);
    }
    // A full round is written out before more is added to it.
    if command.has(flag::PUBLISHES | flag::RUNS_QUEUE) && server.clients.needs_writes() {
        return Progress::NextRound;
    }
    trace!(
        "{}: calls {} with {} arguments",
        server.clients[id],
        command.name,
        argv.len() - 1
    );
    let check_rights = |server: &mut Server| check_access(server, id, number, argv);
    if let Err(stop) = admit(server, id, command, argv, check_rights) {
        return turn_back(server, id, Some(number), stop);
    }
    // A pause comes after the checks, so a request that is wrong is refused even then.
    if server.is_paused(id, command) {
        return park(server, id, Wait::Unpause);
    }
    // No message passes any more. An error would reach the application, whereas a closed
    // connection makes its library go to the successor.
    if server.is_shutting_down()
        && server.would_run(id, command, flag::PUBLISHES | flag::SUBSCRIBES)
    {
        server.close_after_reply(id);
        return Progress::Done;
    }
    // A transaction is only a list of requests. Each is checked now, so that EXEC knows beforehand
    // whether all can run.
    if let Some(transaction) = server.clients[id].phase.queuing()
        && !command.has(flag::NOT_QUEUED)
    {
        transaction.push(number, command.flags, argv);
        server.reply_status(id, "QUEUED");
        return Progress::Accepted;
    }
    call(server, id, number, argv)
}

/// Goes on with a command that began in an earlier turn. It passed its checks then.
pub fn resume_command(
    server: &mut Server,
    id: ClientId,
    unfinished: Unfinished,
    argv: &Argv,
) -> Progress {
    let argv = argv.resume_at(unfinished.next_argument);
    call(server, id, unfinished.command, &argv)
}

/// The checks on a known command. `check_rights` applies the ACL rules.
///
/// They are in Redis's order, since that decides which error a request with two faults gets.
#[inline]
pub fn admit(
    server: &mut Server,
    id: ClientId,
    command: &Command,
    argv: &Argv,
    check_rights: impl FnOnce(&mut Server) -> Outcome,
) -> Outcome {
    let name = command.name;
    if !command.takes(argv.len()) {
        return Err(wrong_arity(name));
    }
    if server.needs_auth(id) && !command.has(flag::NO_AUTH) {
        return Err("NOAUTH Authentication required.".into());
    }
    if command.has(flag::NO_MULTI) && server.clients[id].phase.is_in_transaction() {
        return Err("ERR Command not allowed inside a transaction".into());
    }
    check_rights(server)?;
    if command.has(flag::DENYOOM) {
        server.check_room_to_subscribe(id, kind_of(command), argv)?;
    }
    let client = &server.clients[id];
    // In RESP2 a client could not tell other replies from its messages.
    if client.is_in_subscribed_mode() && !command.has(flag::WHILE_SUBSCRIBED) {
        return Err(not_while_subscribed(name));
    }
    // Redis treats a monitor as a replica, and the error shows it.
    if client.monitor && command.has(flag::PUBLISHES | flag::READONLY | flag::WRITE) {
        return Err("ERR Replica can't interact with the keyspace".into());
    }
    Ok(())
}

#[cold]
fn not_while_subscribed(name: &str) -> Stop {
    format!(
        "ERR Can't execute '{name}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET \
         are allowed in this context"
    )
    .into()
}

/// Runs a command that has passed its checks, and accounts for it (Redis: `call`).
///
/// This is the one place where a command is timed, counted and shown to monitors. EXEC comes here
/// too, with each of its commands.
#[inline]
pub fn call(server: &mut Server, id: ClientId, number: CommandId, argv: &Argv) -> Progress {
    let command = server.commands[number];
    let handler = server.commands.handler(number);
    server.switch_streak(number);
    let started = server.now();

    let outcome = handler(server, id, argv);
    let has_succeeded = outcome.is_ok();
    let progress = match outcome {
        Ok(()) => Progress::Accepted,
        Err(Stop::Error(text)) => {
            server.stats.commands[number].failed += 1;
            server.reply_error(id, &text);
            Progress::Done
        }
        Err(Stop::Retry(until)) => park(server, id, until),
        Err(Stop::Suspend {
            until,
            next_argument,
        }) => {
            let unfinished = Unfinished {
                command: number,
                next_argument,
            };
            server.clients[id].phase.park(until, Some(unfinished));
            Progress::Parked
        }
    };
    if progress == Progress::Parked {
        // It counts as a call when it ends. The time is spent now.
        server.read_clock();
        server.stats.commands[number].time += server.now() - started;
        return progress;
    }

    // A quick pub/sub command is timed and counted later, together with its neighbours.
    let is_quick = has_succeeded && command.has(flag::IN_STREAKS) && server.now() == started;
    if !(is_quick && server.join_streak(1)) {
        record_call(server, id, number, argv, started);
        feed_monitors(server, id, number, argv);
        end_exception(server, id, number);
    }
    // Only now, so that a client which hears of its own SUBSCRIBE has the confirmation first.
    server.announce_changes();
    progress
}
