//! EXEC in a relay.
//!
//! First the upstream confirms the transaction's subscriptions. Then it gets the publishes, in a
//! transaction of their own. Once it has answered those, the commands run here, and each publish
//! only reports its answer. If the upstream refuses, nothing runs.

use super::intake::issue_ticket;
use super::names::{check_publish, kind_of};
use super::publish::wait_until_ready;
use super::state::session;
use super::store;
use super::subscribe::{release_reservation, reserve, wait_to_subscribe};
use super::{counts, outage};
use crate::client::{ClientId, Kind, Transaction, Wait};
use crate::command_table::CommandId;
use crate::command_table::flag::{PUBLISHES, PUBSUB, SHARDED, SUBSCRIBES, WHILE_SUBSCRIBED};
use crate::commands::{
    aborted_because, call, execute, permission, recheck, run_queued, start_executing,
};
use crate::relay::{LINK_LOST, Publish, Relay};
use crate::resp::Argv;
use crate::server::{Outcome, Server, Stop};

const WAIT_FOR_UPSTREAM: Stop = Stop::Suspend {
    until: Wait::Extension,
    next_argument: 1,
};

pub fn exec(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let transaction = start_executing(server, id)?;
    let outcome = match prepare(server, id, &transaction) {
        Ok(()) => {
            choose_who_delivers(server, id, &transaction);
            execute(server, id, &transaction, run_prepared);
            Ok(())
        }
        Err(Stop::Error(cause)) if is_lost(&cause) => Err(Stop::Error(cause)),
        Err(Stop::Error(cause)) => Err(aborted_because(&cause).into()),
        Err(Stop::Retry(_) | Stop::Suspend { .. }) => {
            server.clients[id].phase.postpone_executing(transaction);
            return Err(WAIT_FOR_UPSTREAM);
        }
    };
    server.clients[id].phase.finish_executing();
    release_reservation(server, id);
    counts::finish(server, id);
    session(server, id).answers = None;
    outcome
}

/// The link delivers a transaction's messages once it has ended. That will not do if it changes
/// its client's subscriptions on the way.
fn choose_who_delivers(server: &mut Server, id: ClientId, transaction: &Transaction) {
    let Some(answers) = &session(server, id).answers else {
        return;
    };
    let accepted = answers.iter().filter(|answer| answer.is_ok()).count();
    let mut rows = transaction
        .commands()
        .map(|(number, _)| server.commands[number]);
    let changes_subscriptions = rows.any(|row| row.has(PUBSUB) && row.has(WHILE_SUBSCRIBED));
    // A kept message needs the ID that comes with its echo.
    let keeps_none = server.config.history.list().is_empty();
    let delivers =
        changes_subscriptions && keeps_none && Relay::of(server).may_deliver_early(id, accepted);
    if let Some(answers) = &mut session(server, id).answers {
        answers.delivers = delivers;
    }
}

/// A publish was checked again before it was forwarded, and it is too late to refuse it now.
fn run_prepared(server: &mut Server, id: ClientId, number: CommandId, argv: &Argv) {
    if server.commands[number].has(PUBLISHES) {
        call(server, id, number, argv);
    } else {
        run_queued(server, id, number, argv);
    }
}

/// Whether an error leaves open what became of a publish.
fn is_lost(error: &[u8]) -> bool {
    error == LINK_LOST.as_bytes()
}

/// Takes the transaction as far through the upstream as it can go now.
fn prepare(server: &mut Server, id: ClientId, transaction: &Transaction) -> Outcome {
    if session(server, id).answers.is_none() {
        if session(server, id).reserving.is_none() {
            reserve_queued(server, id, transaction);
        }
        if transaction.has(SUBSCRIBES) {
            wait_to_subscribe(server, id, Kind::Channel, 1)?;
        }
        counts::prepare(server, id, transaction.commands())?;
        forward_queued(server, id, transaction)?;
    }
    let Some(answers) = &session(server, id).answers else {
        return Ok(());
    };
    if !answers.is_complete() {
        return Err(WAIT_FOR_UPSTREAM);
    }
    let has_failed = answers.was_forwarded && answers.iter().all(Result::is_err);
    let errors = answers.iter().filter_map(|answer| answer.as_ref().err());
    match errors.min_by_key(|error| !is_lost(error)) {
        Some(cause) if has_failed => Err(cause.to_vec().into()),
        _ => Ok(()),
    }
}

fn reserve_queued(server: &mut Server, id: ClientId, transaction: &Transaction) {
    let user = server.clients[id].user;
    for (number, argv) in transaction.commands() {
        let command = server.commands[number];
        // SSUBSCRIBE fails in a transaction.
        let subscribes = command.has(SUBSCRIBES) && !command.has(SHARDED);
        if subscribes && permission(server, user, number, &argv).is_ok() {
            for name in argv.from(1) {
                reserve(server, id, kind_of(command), name);
            }
        }
    }
}

fn forward_queued(server: &mut Server, id: ClientId, transaction: &Transaction) -> Outcome {
    let mut queued = Vec::from_iter(transaction.commands());
    queued.retain(|&(number, _)| server.commands[number].has(PUBLISHES));
    let readiness = queued.iter().map(|(number, argv)| {
        let kind = kind_of(server.commands[*number]);
        store::readiness(server, kind, &argv[1])
    });
    let Some(worst) = readiness.max() else {
        return Ok(());
    };
    // The shutdown may have begun while it waited.
    if server.is_shutting_down() {
        return Err(outage::turn_away(server, id));
    }
    wait_until_ready(server, id, worst)?;

    let mut publishes = Vec::new();
    for (number, argv) in queued {
        let kind = kind_of(server.commands[number]);
        let channel = argv.get(1).unwrap_or_default();
        let payload = argv.get(2).unwrap_or_default();
        let ticket = issue_ticket(server, id);
        let verdict =
            recheck(server, id, number, &argv).and_then(|()| check_publish(server, kind, channel));
        if let Err(Stop::Error(error)) = verdict {
            let answers = session(server, id).answers.get_or_insert_default();
            answers.fill(ticket.number, 1, &Err(error.into()));
        } else {
            publishes.push(Publish {
                ticket,
                kind,
                channel,
                payload,
                rule: store::rule_for(server, kind, channel),
            });
        }
    }
    let answers = session(server, id).answers.get_or_insert_default();
    answers.for_exec = true;
    answers.was_forwarded = !publishes.is_empty();
    Relay::of(server).publish_together(publishes);
    Ok(())
}
