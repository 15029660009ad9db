//! Transactions (Redis: `multi.c`). The queueing itself is a step of the dispatcher.

use super::access::{permission, record_denial};
use super::dispatch::call;
use super::relay;
use crate::acl::{Categories, Denial};
use crate::client::ClientId;
use crate::command_table::CommandId;
use crate::command_table::flag::{ALLOW_BUSY, FAST, NOT_QUEUED, PUBLISHES, SESSION, SKIP_SLOWLOG};
use crate::resp::Argv;
use crate::server::{Command, Outcome, Server, Stop};

pub const COMMANDS: &[Command] = &[
    Command::new("multi", 1, multi_command)
        .flags(SESSION | FAST | ALLOW_BUSY | NOT_QUEUED)
        .category(Categories::TRANSACTION)
        .docs("1.2.0", "", "Starts to queue commands."),
    Command::new("exec", 1, exec_command)
        .flags(SESSION | SKIP_SLOWLOG | NOT_QUEUED)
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

/// `MULTI`.
fn multi_command(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    if server.clients[id].transaction.is_some() {
        return Err("ERR MULTI calls can not be nested".into());
    }
    server.clients[id].transaction = Some(Box::default());
    server.clients.reply(id).ok();
    Ok(())
}

/// `DISCARD`.
fn discard_command(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    server.clients[id]
        .transaction
        .take()
        .ok_or("ERR DISCARD without MULTI")?;
    server.clients.reply(id).ok();
    Ok(())
}

/// `EXEC`.
fn exec_command(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let transaction = server.clients[id]
        .transaction
        .as_ref()
        .ok_or("ERR EXEC without MULTI")?;
    if transaction.spoilt {
        server.clients[id].transaction = None;
        return Err("EXECABORT Transaction discarded because of previous errors.".into());
    }
    if server.relay.is_some() {
        return relay::exec(server, id, run_transaction);
    }
    run_transaction(server, id);
    Ok(())
}

/// As in Redis the array counts commands, though a SUBSCRIBE may add several items.
fn run_transaction(server: &mut Server, id: ClientId) {
    let Some(open) = &mut server.clients[id].transaction else {
        return;
    };
    let transaction = open.start_executing();
    server.clients.reply(id).array(transaction.len());
    server.without_slices(|server| {
        for (number, argv) in transaction.commands() {
            run_queued(server, id, number, &argv);
            server.clients.check_output_limits(id);
        }
    });
    server.read_clock();
    server.clients[id].transaction = None;
}

fn run_queued(server: &mut Server, id: ClientId, number: CommandId, argv: &Argv) {
    // A relay has checked its publishes before forwarding them.
    let is_checked = server.relay.is_some() && server.commands[number].has(PUBLISHES);
    if !is_checked && let Err(Stop::Error(text)) = recheck(server, id, number, argv) {
        return server.reply_error(id, &text);
    }
    call(server, id, number, argv);
}

/// Of all the checks on a queued command, only the ACL's is made a second time.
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
