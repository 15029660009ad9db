//! EXEC in a relay.
//!
//! First the upstream confirms the transaction's subscriptions. Then it gets the publishes, in a
//! transaction of their own. Once it has answered those, the commands run here, and each publish
//! only reports its answer. If the upstream refuses, nothing runs.

use std::collections::BTreeSet;

use super::early::{answers_of, publishes_in};
use super::intake::issue_tickets;
use super::names::{check_publish, kind_of};
use super::order::{is_behind, would_split};
use super::publish::{wait_for_folding, wait_until_ready};
use super::state::{session, suspend};
use super::store;
use super::subscribe::{release_reservation, reservation_of, reserve, wait_to_subscribe};
use super::{counts, early, outage};
use crate::client::{ClientId, Kind, Transaction};
use crate::command_table::CommandId;
use crate::command_table::flag::{PUBLISHES, SHARDED, SUBSCRIBES, WHILE_SUBSCRIBED};
use crate::commands::{
    aborted_because, call, execute, permission, recheck, run_queued, start_executing,
};
use crate::relay::{LINK_LOST, Publish, Relay, Ticket};
use crate::resp::Argv;
use crate::server::{Outcome, Server, Stop};

/// `EXEC`. The transaction stays queued until the upstream has done its part.
pub fn exec(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let transaction = start_executing(server, id)?;
    let outcome = match prepare(server, id, &transaction) {
        Ok(()) => {
            early::confirm(server, id);
            early::rejoin(server, id);
            execute(server, id, &transaction, run_prepared);
            Ok(())
        }
        Err(Stop::Error(cause)) if is_lost(&cause) => Err(Stop::Error(cause)),
        Err(Stop::Error(cause)) => Err(aborted_because(&cause).into()),
        Err(Stop::Retry(_) | Stop::Suspend { .. }) => {
            server.clients[id].phase.postpone_executing(transaction);
            return Err(suspend(1));
        }
    };
    server.clients[id].phase.finish_executing();
    release_reservation(server, id);
    counts::finish(server, id);
    session(server, id).answers = None;
    outcome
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
    forward_later_groups(server, id, transaction)?;
    let Some(answers) = &session(server, id).answers else {
        // One that publishes cannot wait like this, or its own messages would overtake its reply.
        let waits = transaction.has(WHILE_SUBSCRIBED) && would_split(server, id);
        return if waits { Err(suspend(1)) } else { Ok(()) };
    };
    if !answers.is_complete() {
        return Err(suspend(1));
    }
    let has_failed = answers.was_forwarded && answers.iter().all(Result::is_err);
    let errors = answers.iter().filter_map(|answer| answer.as_ref().err());
    match errors.min_by_key(|error| !is_lost(error)) {
        Some(cause) if has_failed => Err(cause.to_vec().into()),
        _ => check_subscriptions(server, id, transaction),
    }
}

/// In a Cluster, the link that has a transaction's subscriptions can be lost while another answers
/// its publishes. Those cannot be taken back, so the client is closed like any other subscriber.
fn check_subscriptions(server: &mut Server, id: ClientId, transaction: &Transaction) -> Outcome {
    if !transaction.has(SUBSCRIBES) || outage::prefers_errors(server) {
        return Ok(());
    }
    let reservation = reservation_of(server, id);
    if Relay::of(server).subscriptions.missing_from(reservation) == 0 {
        return Ok(());
    }
    outage::give_up(server, id, outage::LOST);
    Err(suspend(1))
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
    let queued = publishes_in(server, transaction);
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
    let kinds = Vec::from_iter(queued.iter().map(|it| kind_of(server.commands[it.0])));
    let messages = kinds.iter().zip(&queued);
    let messages = messages.map(|(&kind, (_, argv))| (kind, &argv[1], &argv[2]));
    wait_for_folding(server, id, messages)?;

    let later = early::choose(server, id, transaction);
    let chosen = BTreeSet::from_iter(later.concat());
    let others = Vec::from_iter((0..queued.len() as u64).filter(|it| !chosen.contains(it)));
    issue_tickets(server, id, queued.len());
    let answers = answers_of(server, id);
    answers.for_exec = true;
    answers.later = later;
    answers.unsent = chosen.len();
    if others.is_empty() {
        forward_next_group(server, id, &queued);
    } else {
        forward(server, id, &queued, &others, false);
    }
    Ok(())
}

/// In a Cluster, each group that is delivered [`early`] waits for the messages of those before it.
fn forward_later_groups(server: &mut Server, id: ClientId, transaction: &Transaction) -> Outcome {
    while let Some(answers) = &session(server, id).answers
        && answers.unsent > 0
    {
        if answers.is_complete() {
            early::run_ahead(server, id, transaction);
        }
        if is_behind(server, id, Kind::Shard, true) {
            return Err(suspend(1));
        }
        forward_next_group(server, id, &publishes_in(server, transaction));
    }
    Ok(())
}

fn forward_next_group(server: &mut Server, id: ClientId, queued: &[(CommandId, Argv)]) {
    let answers = answers_of(server, id);
    let group = answers.later.pop().expect("some are unsent");
    answers.unsent -= group.len();
    answers.early = group.clone();
    forward(server, id, queued, &group, true);
}

/// Sends those of a transaction's publishes that have these `numbers`.
fn forward(
    server: &mut Server,
    id: ClientId,
    queued: &[(CommandId, Argv)],
    numbers: &[u64],
    early: bool,
) {
    let mut publishes = Vec::new();
    for &number in numbers {
        let (row, argv) = &queued[number as usize];
        let kind = kind_of(server.commands[*row]);
        let channel = &argv[1];
        let verdict =
            recheck(server, id, *row, argv).and_then(|()| check_publish(server, kind, channel));
        if let Err(Stop::Error(error)) = verdict {
            answers_of(server, id).fill(number, 1, &Err(error.into()));
            continue;
        }
        let ticket = Ticket {
            client: id,
            number,
            is_ordered: true,
            needs_multi: early,
        };
        publishes.push(Publish {
            ticket,
            kind,
            channel,
            payload: &argv[2],
            rule: store::rule_for(server, kind, channel),
        });
    }
    // The publishes may come back to this client.
    let session = session(server, id);
    session.fenced = None;
    session.answers.get_or_insert_default().was_forwarded |= !publishes.is_empty();
    Relay::of(server).publish_together(publishes);
}
