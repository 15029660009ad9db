//! What SUBSCRIBE, PUBLISH and EXEC do first, or instead, when the server is a relay.
//!
//! Publishes are forwarded one behind the other, and answered as the upstream answers. Any other
//! command waits for those answers (see `dispatch`), which keeps replies and effects in order.
//! A command that subscribes waits until the upstream has, and only then runs as it always does.

use super::access::permission;
use super::multi::recheck;
use super::pubsub::{check_publish, suspend};
use crate::client::{Claiming, ClientId, Hold, Kind, Transaction};
use crate::command_table::flag::{PATTERNS, PUBLISHES, SHARDED, SUBSCRIBES};
use crate::relay::{LINK_DOWN, LINK_LOST, Publish, Readiness, Standing};
use crate::resp::Argv;
use crate::server::{Command, Outcome, SUBSCRIPTION_WORK, Server, Stop};

/// A client is owed no more answers than this, even if they have come and wait behind a late one.
const MOST_ANSWERS: usize = 64 * 1024;
const NOT_SUBSCRIBED: &str = "ERR The upstream has not confirmed the subscription";

/// PUBLISH and SPUBLISH.
#[inline(never)]
pub fn publish(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    let (channel, payload) = (&argv[1], &argv[2]);
    if server.clients[id].transaction.is_some() {
        return report_publish(server, id, kind, channel);
    }
    check_publish(server, kind, channel).and(check_lengths(server, argv))?;
    // Over several links, a subscriber's own message could overtake the answer that precedes it.
    let is_exposed = server.relay().is_cluster() && server.clients[id].is_subscribed();
    let owed = server.clients[id]
        .answers
        .as_ref()
        .map_or(0, |answers| answers.len());
    if owed >= if is_exposed { 1 } else { MOST_ANSWERS } {
        return hold(server, id, None);
    }
    let readiness = server.relay().readiness(kind, channel);
    wait_until_ready(server, id, readiness)?;
    let ticket = server.issue_ticket(id);
    server.relay().publish(Publish {
        ticket,
        kind,
        channel,
        payload,
    });
    server.note_work(payload.len() / 32);
    Ok(())
}

fn check_lengths(server: &mut Server, argv: &Argv) -> Outcome {
    let longest = server.relay().longest_argument;
    if argv.from(1).any(|argument| argument.len() > longest) {
        return Err("ERR An argument is longer than the upstream's proto-max-bulk-len".into());
    }
    Ok(())
}

fn wait_until_ready(server: &mut Server, id: ClientId, readiness: Readiness) -> Outcome {
    match readiness {
        Readiness::Ready => Ok(()),
        Readiness::Down => Err(LINK_DOWN.into()),
        Readiness::Later => {
            server.relay().wake_when_ready(id);
            if let Some(answers) = &mut server.clients[id].answers {
                answers.is_in_line = true;
            }
            hold(server, id, None)
        }
    }
}

/// Has the command presented again when the client is woken: without `resume_at`, to all checks.
fn hold(server: &mut Server, id: ClientId, resume_at: Option<usize>) -> Outcome {
    let client = &mut server.clients[id];
    (client.hold, client.resume_at) = (Some(Hold::Upstream), resume_at);
    Err(Stop::Suspended)
}

/// Runs `subscribe`, the usual handler, once the upstream has confirmed every name.
#[inline(never)]
pub fn subscribe(
    server: &mut Server,
    id: ClientId,
    argv: &Argv,
    kind: Kind,
    subscribe: impl FnOnce(&mut Server) -> Outcome,
) -> Outcome {
    if server.clients[id].transaction.is_some() {
        let is_covered = |name| is_local(server, kind, name) || server.relay().is_live(kind, name);
        return if argv.from(1).all(is_covered) {
            subscribe(server)
        } else {
            Err(NOT_SUBSCRIBED.into())
        };
    }
    if server.clients[id].claiming.is_none() {
        check_lengths(server, argv)?;
    }
    let first = claiming(server, id).next;
    for at in first..argv.len() {
        claim(server, id, kind, &argv[at]);
        claiming(server, id).next = at + 1;
        if at + 1 < argv.len() && server.charge(SUBSCRIPTION_WORK + argv[at].len() / 8) {
            return suspend(server, id, 1);
        }
    }
    let outcome = wait_for_claim(server, id).and_then(|()| subscribe(server));
    finish(server, id, outcome)
}

/// The server's own announcements need no upstream.
fn is_local(server: &Server, kind: Kind, name: &[u8]) -> bool {
    kind == Kind::Channel && server.is_reserved(name)
}

fn claiming(server: &mut Server, id: ClientId) -> &mut Claiming {
    let relay = server.relay.as_mut().expect("the server is a relay");
    let open = || {
        Box::new(Claiming {
            id: relay.open_claim(id),
            next: 1,
        })
    };
    server.clients[id].claiming.get_or_insert_with(open)
}

fn claim(server: &mut Server, id: ClientId, kind: Kind, name: &[u8]) {
    if !is_local(server, kind, name) {
        let claim = claiming(server, id).id;
        server.relay().claim(claim, kind, name);
    }
}

fn wait_for_claim(server: &mut Server, id: ClientId) -> Outcome {
    let claim = claiming(server, id).id;
    match server.relay().standing(claim) {
        Standing::Confirmed => Ok(()),
        Standing::Refused(error) => Err(error.to_vec().into()),
        Standing::Waiting => hold(server, id, server.clients[id].resume_at.or(Some(1))),
    }
}

/// Clears up after a command, unless it is to go on.
fn finish(server: &mut Server, id: ClientId, outcome: Outcome) -> Outcome {
    if !matches!(outcome, Err(Stop::Suspended)) {
        server.release_claim(id);
        (server.clients[id].resume_at, server.clients[id].answers) = (None, None);
    }
    outcome
}

/// Runs `exec`, the usual handler, once the upstream has confirmed the transaction's subscriptions
/// and then accepted its publishes. If it refuses, nothing runs.
#[inline(never)]
pub fn exec(server: &mut Server, id: ClientId, exec: fn(&mut Server, ClientId)) -> Outcome {
    let transaction = server.clients[id]
        .transaction
        .replace(Box::default())
        .unwrap_or_default();
    let outcome = prepare(server, id, &transaction);
    server.clients[id].transaction = Some(transaction);
    match outcome {
        Err(Stop::Suspended) => hold(server, id, Some(1)),
        Err(Stop::Error(cause)) => {
            server.clients[id].transaction = None;
            let reason = cause.strip_prefix(b"ERR ").unwrap_or(&cause);
            let aborted = [b"EXECABORT Transaction discarded because of: ", reason].concat();
            finish(
                server,
                id,
                Err(if is_lost(&cause) {
                    Stop::Error(cause)
                } else {
                    aborted.into()
                }),
            )
        }
        Ok(()) => {
            server.clients[id].resume_at = None;
            exec(server, id);
            finish(server, id, Ok(()))
        }
    }
}

/// Whether an error leaves open what became of a publish.
fn is_lost(error: &[u8]) -> bool {
    error == LINK_LOST.as_bytes()
}

fn prepare(server: &mut Server, id: ClientId, transaction: &Transaction) -> Outcome {
    if server.clients[id].answers.is_none() {
        if server.clients[id].claiming.is_none() {
            for (number, argv) in transaction.commands() {
                if server.commands[number].has(PUBLISHES | SUBSCRIBES) {
                    check_lengths(server, &argv)?;
                }
            }
            claim_queued(server, id, transaction);
        }
        wait_for_claim(server, id)?;
        forward_queued(server, id, transaction)?;
    }
    let Some(answers) = &server.clients[id].answers else {
        return Ok(());
    };
    if !answers.is_complete() {
        return Err(Stop::Suspended);
    }
    let errors = answers.iter().filter_map(|answer| answer.as_ref().err());
    let has_failed = answers.was_forwarded && answers.iter().all(Result::is_err);
    let cause = errors
        .min_by_key(|error| !is_lost(error))
        .filter(|_| has_failed);
    cause.map_or(Ok(()), |cause| Err(cause.to_vec().into()))
}

fn kind_of(command: &Command) -> Kind {
    match command.flags {
        flags if flags & SHARDED != 0 => Kind::Shard,
        flags if flags & PATTERNS != 0 => Kind::Pattern,
        _ => Kind::Channel,
    }
}

fn claim_queued(server: &mut Server, id: ClientId, transaction: &Transaction) {
    for (number, argv) in transaction.commands() {
        let command = server.commands[number];
        // SSUBSCRIBE fails in a transaction.
        if command.has(SUBSCRIBES)
            && !command.has(SHARDED)
            && permission(server, server.clients[id].user, number, &argv).is_ok()
        {
            argv.from(1)
                .for_each(|name| claim(server, id, kind_of(command), name));
        }
    }
}

fn forward_queued(server: &mut Server, id: ClientId, transaction: &Transaction) -> Outcome {
    let queued = transaction
        .commands()
        .filter(|&(number, _)| server.commands[number].has(PUBLISHES));
    let queued = queued.map(|(number, argv)| (number, kind_of(server.commands[number]), argv));
    let queued = Vec::from_iter(queued);
    let worst = queued
        .iter()
        .map(|(_, kind, argv)| server.relay().readiness(*kind, &argv[1]))
        .max();
    let Some(readiness) = worst else {
        return Ok(());
    };
    wait_until_ready(server, id, readiness)?;

    server.clients[id].answers.get_or_insert_default().for_exec = true;
    let (mut publishes, mut refusals) = (Vec::new(), Vec::new());
    for (number, kind, argv) in queued {
        let [channel, payload] = [1, 2].map(|at| argv.get(at).unwrap_or_default());
        let ticket = server.issue_ticket(id);
        match recheck(server, id, number, &argv).and_then(|()| check_publish(server, kind, channel))
        {
            Err(Stop::Error(error)) => refusals.push((ticket.number, error)),
            _ => publishes.push(Publish {
                ticket,
                kind,
                channel,
                payload,
            }),
        }
    }
    let answers = server.clients[id].answers.get_or_insert_default();
    refusals
        .into_iter()
        .for_each(|(number, error)| answers.fill(number, Err(error.into())));
    answers.was_forwarded = !publishes.is_empty();
    server.relay().publish_together(publishes);
    Ok(())
}

/// A publish inside EXEC, which the upstream has already answered.
fn report_publish(server: &mut Server, id: ClientId, kind: Kind, channel: &[u8]) -> Outcome {
    let answer = server.clients[id]
        .answers
        .as_mut()
        .and_then(|answers| answers.take());
    answer
        .expect("each queued publish has an answer")
        .0
        .map_err(Vec::from)?;
    let receivers = server.pubsub.count_receivers(kind, channel);
    server.clients.reply(id).count(receivers);
    Ok(())
}
