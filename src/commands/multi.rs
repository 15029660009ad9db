//! Transactions (Redis: `multi.c`). The queueing itself is a step of the dispatcher.
//!
//! A transaction needs no lock. There is one thread, and EXEC does not return to the loop until it
//! has run every command. Nor is there a rollback: what has been published stays published.

use super::access::{permission, record_denial};
use super::dispatch::call;
use super::fast::run_queued_batch;
use crate::acl::{Categories, Denial};
use crate::client::{ClientId, Replier, Transaction};
use crate::command_table::CommandId;
use crate::command_table::flag::{ALLOW_BUSY, FAST, NOT_QUEUED, RUNS_QUEUE, SESSION, SKIP_SLOWLOG};
use crate::resp::Argv;
use crate::server::{Command, Outcome, Server, Stop};

pub const COMMANDS: &[Command] = &[
    Command::new("multi", 1, multi_command)
        .flags(SESSION | FAST | ALLOW_BUSY | NOT_QUEUED)
        .category(Categories::TRANSACTION)
        .docs("1.2.0", "", "Starts to queue commands."),
    Command::new("exec", 1, exec_command)
        .flags(SESSION | SKIP_SLOWLOG | NOT_QUEUED | RUNS_QUEUE)
        .category(Categories::TRANSACTION)
        .docs(
            "1.2.0",
            "",
            "Runs the queued commands, with no other client's in between.",
        ),
    Command::new("discard", 1, discard_command)
        .flags(SESSION | FAST | ALLOW_BUSY | NOT_QUEUED)
        .category(Categories::TRANSACTION)
        .docs("2.0.0", "", "Drops the queued commands."),
];

/// `MULTI` (Redis: `multiCommand`).
///
/// From here on the dispatcher checks each command, and queues it instead of calling it.
fn multi_command(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    if !server.clients[id].phase.begin_transaction() {
        return Err("ERR MULTI calls can not be nested".into());
    }
    server.clients.reply(id).ok();
    Ok(())
}

/// `DISCARD` (Redis: `discardCommand`).
///
/// None of the queued commands has run, so there is nothing to undo.
fn discard_command(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    if !server.clients[id].phase.discard_transaction() {
        return Err("ERR DISCARD without MULTI".into());
    }
    server.clients[id].watched_keys = None;
    server.clients.reply(id).ok();
    Ok(())
}

/// `EXEC` (Redis: `execCommand`).
///
/// Runs the queued commands, and answers with an array of their replies. If one was refused while
/// they were being queued, it runs none. One that fails now does not stop the rest.
fn exec_command(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let transaction = start_executing(server, id)?;
    execute(server, id, &transaction, run_queued);
    server.clients[id].phase.finish_executing();
    Ok(())
}

/// Takes the client's transaction, if it has one that may run. The client is then executing.
pub fn start_executing(server: &mut Server, id: ClientId) -> Result<Box<Transaction>, Stop> {
    let client = &mut server.clients[id];
    let phase = &mut client.phase;
    let transaction = phase.start_executing().ok_or("ERR EXEC without MULTI")?;
    client.watched_keys = None;
    if transaction.is_spoilt() {
        phase.finish_executing();
        return Err("EXECABORT Transaction discarded because of previous errors.".into());
    }
    Ok(transaction)
}

/// Has `run` run each command, with no other client's in between, even if this client is cut.
///
/// As in Redis the array counts commands, though a SUBSCRIBE may add several items.
pub fn execute(
    server: &mut Server,
    id: ClientId,
    transaction: &Transaction,
    run: fn(&mut Server, ClientId, CommandId, &Argv),
) {
    // What the commands send to this client must not land inside the array.
    server.clients.hold_output(id, Replier::Command);
    server.clients.reply(id).array(transaction.len());
    // From here on the commands are being spent, and count against no limit.
    server.clients.account(id);
    // However long it takes, nothing may be left for a later turn.
    server.without_deadline(|server| {
        let mut at = 0;
        while at < transaction.len() {
            // No write can come in between, so the limits are enforced after each command.
            server.limit_clients_memory_now();
            #[cfg(test)]
            server.clients.note_look_in_exec(at);
            // Publishes that were queued as a batch run as one.
            match run_queued_batch(server, id, transaction, at) {
                Some(commands) => at += commands,
                None => {
                    let (number, argv) = transaction.command(at);
                    run(server, id, number, &argv);
                    at += 1;
                }
            }
            server.clients.check_output_limits(id);
        }
    });
    server.clients.release_output(id, Replier::Command);
    // This counts the last quick commands, which would otherwise pass for calls of EXEC.
    server.read_clock();
}

/// Runs one command of a transaction, if the client still may.
pub fn run_queued(server: &mut Server, id: ClientId, number: CommandId, argv: &Argv) {
    if let Err(Stop::Error(text)) = recheck(server, id, number, argv) {
        return server.reply_error(id, &text);
    }
    call(server, id, number, argv);
}

/// Of all the checks on a queued command, only the ACL's is made a second time, since the rules may
/// have changed between MULTI and EXEC.
pub fn recheck(server: &mut Server, id: ClientId, number: CommandId, argv: &Argv) -> Outcome {
    let Err(denial) = permission(server, server.clients[id].user, number, argv) else {
        return Ok(());
    };
    record_denial(server, id, number, argv, denial);
    let reason = match denial {
        Denial::Command => "no permission to execute the command or subcommand",
        Denial::Channel(_) => "no permission to access one of the channels used as arguments",
    };
    Err(format!(
        "NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC \
         call. This command is no longer allowed for the following reason: {reason}"
    )
    .into())
}
