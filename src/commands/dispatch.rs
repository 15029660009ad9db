//! From a parsed request to its handler (Redis: `processCommand`, `call`).

use log::trace;

use super::access::check_access;
use super::observe::{feed_monitors, record_call};
use super::reject::{reject, reject_unknown};
use super::tracking::end_exception;
use crate::client::{ClientId, Unfinished, Wait};
use crate::command_table::{CommandId, Order, flag};
use crate::resp::Argv;
use crate::server::{Command, Outcome, Progress, Server, Stop, kind_of};

/// Checks a new request, then runs it, queues it, refuses it or makes it wait.
#[inline]
pub fn process_command(server: &mut Server, id: ClientId, argv: &Argv) -> Progress {
    let found = server.commands.lookup(argv);
    if server.keeps_waiting(id, found.as_ref().ok().copied(), argv) {
        server.clients[id].phase.park(Wait::Extension, None);
        return Progress::Parked;
    }
    let number = match found {
        Ok(number) => number,
        Err(unknown) => return reject_unknown(server, id, argv, unknown),
    };
    let command = server.commands[number];
    server.clients[id].last_command = Some(number);

    // Replies keep the order of their requests.
    if server.commands.order(number) == Order::AfterOwedReplies && server.is_owed_replies(id) {
        server.clients[id].phase.park(Wait::Extension, None);
        return Progress::Parked;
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
    match admit(server, id, command, argv, check_rights) {
        Ok(()) => {}
        Err(Stop::Error(text)) => return reject(server, id, Some(number), &text),
        Err(Stop::Retry(until) | Stop::Suspend { until, .. }) => {
            server.clients[id].phase.park(until, None);
            return Progress::Parked;
        }
    }
    if server.is_paused(id, command) {
        server.clients[id].phase.park(Wait::Unpause, None);
        return Progress::Parked;
    }
    // No message passes any more. An error would reach the application, whereas a closed
    // connection makes its library go to the successor.
    if server.is_shutting_down()
        && server.would_run(id, command, flag::PUBLISHES | flag::SUBSCRIBES)
    {
        server.close_after_reply(id);
        return Progress::Done;
    }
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

/// The checks on a known command, in Redis's order. `check_rights` applies the ACL rules.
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
        return Err(format!("ERR wrong number of arguments for '{name}' command").into());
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
    if client.is_in_subscribed_mode() && !command.has(flag::WHILE_SUBSCRIBED) {
        return Err(not_while_subscribed(name));
    }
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

/// Runs a command that has passed its checks, and accounts for it.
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
        Err(Stop::Retry(until)) => {
            server.clients[id].phase.park(until, None);
            Progress::Parked
        }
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
    server.announce_changes();
    progress
}
