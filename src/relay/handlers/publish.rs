//! PUBLISH and SPUBLISH in a relay.
//!
//! Publishes are forwarded one behind the other, and answered as the upstream answers. Any other
//! command waits for those answers, which keeps replies and effects in order.

use super::deliver::count_receivers;
use super::early::deliver_early;
use super::intake::{issue_ticket, issue_tickets};
use super::names::check_publish;
use super::outage;
use super::state::session;
use super::store;
use crate::client::{ClientId, Kind, Wait};
use crate::command_table::CommandId;
use crate::command_table::flag::PUBLISHES;
use crate::relay::fleet::is_reserved;
use crate::relay::{LINK_DOWN, Publish, Readiness, Relay, may_probe};
use crate::resp::{Argv, Repeat};
use crate::server::{Outcome, Server, Stop};
use crate::work::Work;

/// A client is owed no more answers than this, even if they have come and wait behind a late one.
const MOST_ANSWERS: usize = 64 * 1024;
/// The payloads of one call of the upstream's script take at most this part of the link's window.
const KEPT_CALLS_IN_FLIGHT: usize = 16;

pub fn publish(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    let channel = &argv[1];
    let payload = &argv[2];
    if server.clients[id].phase.is_executing() {
        return report_publish(server, id, kind, channel, payload);
    }
    check_publish(server, kind, channel)?;

    // Over several links, a subscriber's own message could overtake the answer that precedes it.
    let is_exposed = Relay::of(server).topology.is_cluster() && server.clients[id].is_subscribed();
    let most_owed = if is_exposed { 1 } else { MOST_ANSWERS };
    let answers = &session(server, id).answers;
    if answers.as_ref().is_some_and(|owed| owed.len() >= most_owed) {
        return Err(Stop::Retry(Wait::Extension));
    }
    let readiness = store::readiness(server, kind, channel);
    wait_until_ready(server, id, readiness)?;
    wait_for_folding(server, id, std::iter::once((kind, channel, payload)))?;

    let ticket = issue_ticket(server, id);
    let rule = store::rule_for(server, kind, channel);
    Relay::of(server).publish(Publish {
        ticket,
        kind,
        channel,
        payload,
        rule,
    });
    server.note_work(Work::copying(payload.len()));
    Ok(())
}

/// Forwards the first of `messages`, which follow a publish that went the plain way.
pub fn publish_batch(server: &mut Server, id: ClientId, kind: Kind, messages: &[Repeat]) -> usize {
    let owed = session(server, id)
        .answers
        .as_ref()
        .map_or(0, |it| it.len());
    let has_reserved = messages.iter().any(|it| is_reserved(it.channel()));
    if owed + messages.len() > MOST_ANSWERS || has_reserved {
        return 0;
    }
    let mut messages = messages;
    if store::is_on(server) {
        let runs = messages.chunk_by(Repeat::has_channel_of);
        let plain =
            runs.take_while(|run| store::rule_for(server, kind, run[0].channel()).is_none());
        match plain.map(<[_]>::len).sum() {
            0 => return publish_kept(server, id, messages),
            plain => messages = &messages[..plain],
        }
    }
    let Some(upload) = Relay::of(server).plan_upload(kind, messages) else {
        // A subscriber's publish that is refused has to wait for its place among the messages.
        if server.clients[id].is_subscribed() {
            return 0;
        }
        let is_taken = |message: &&Repeat| {
            Relay::of(server).readiness(kind, message.channel()) == Readiness::Ready
                && publish(server, id, &message.argv(), kind).is_ok()
        };
        return messages.iter().take_while(is_taken).count();
    };
    let first = issue_tickets(server, id, upload.messages);
    Relay::of(server).upload(&upload, first, kind, messages);
    upload.messages
}

/// Forwards the first of `messages`, and the kept ones that follow it, for the upstream to keep in
/// one call. In a Cluster a call has the keys of only one channel.
fn publish_kept(server: &mut Server, id: ClientId, messages: &[Repeat]) -> usize {
    let kind = Kind::Channel;
    let most_runs = match Relay::of(server).topology.is_cluster() {
        true => 1,
        false => messages.len(),
    };
    // Together they must not be refused for a limit that each alone is within.
    let mut room = Relay::of(server).limits().window().echo_bytes / KEPT_CALLS_IN_FLIGHT;
    let fits = |message: &&Repeat| {
        room = room.saturating_sub(message.bytes().len());
        room > 0
    };
    let messages = &messages[..messages.iter().take_while(fits).count()];
    let is_ready =
        |first: &Repeat| store::readiness(server, kind, first.channel()) == Readiness::Ready;
    if !messages.first().is_some_and(is_ready) {
        return 0;
    }
    let mut rules = Vec::new();
    for run in messages.chunk_by(Repeat::has_channel_of).take(most_runs) {
        match store::rule_for(server, kind, run[0].channel()) {
            Some(rule) => rules.resize(rules.len() + run.len(), rule),
            None => break,
        }
    }
    let tickets = issue_tickets(server, id, rules.len()).onwards();
    let publishes = tickets.zip(messages).zip(&rules);
    let publishes = publishes.map(|((ticket, message), &rule)| Publish {
        ticket,
        kind,
        channel: message.channel(),
        payload: message.payload(),
        rule: Some(rule),
    });
    Relay::of(server).publish_kept(&Vec::from_iter(publishes));
    rules.len()
}

/// A publish inside EXEC. It went upstream before EXEC began to run, and is not sent again.
fn report_publish(
    server: &mut Server,
    id: ClientId,
    kind: Kind,
    channel: &[u8],
    payload: &[u8],
) -> Outcome {
    let answers = session(server, id).answers.as_mut();
    let answers = answers.expect("EXEC has forwarded its publishes");
    let due = answers.take().expect("each has an answer");
    let delivers = answers.early.binary_search(&due.number).is_ok();
    let elsewhere = due.answer.map_err(Vec::from)?;
    let mut here = count_receivers(server, kind, channel);
    if !delivers {
        here = here.max(due.early_receivers);
    }
    server.clients.reply(id).count(here + elsewhere);
    if delivers {
        deliver_early(server, id, kind, channel, payload);
    }
    Ok(())
}

/// A relay behind this one tells a pause from a dead link by whether its publish can be queued. So
/// while the upstream is paused it has to wait for that here too, as it would at Redis.
#[inline]
pub fn is_held_by_pause(server: &mut Server, id: ClientId, row: Option<CommandId>) -> bool {
    let client = &server.clients[id];
    let is_probe = client.phase.is_in_transaction()
        && may_probe(&client.name)
        && row.is_some_and(|row| server.commands[row].has(PUBLISHES));
    if !is_probe {
        return false;
    }
    let relay = Relay::of(server);
    let is_paused = relay.topology.links.values().any(|link| link.is_paused);
    if is_paused {
        relay.wake_when_ready(id);
    }
    is_paused
}

/// Lets publishes that go together go on, unless they fit the link only once patterns are folded.
#[inline]
pub fn wait_for_folding<'a>(
    server: &mut Server,
    id: ClientId,
    publishes: impl Iterator<Item = (Kind, &'a [u8], &'a [u8])> + Clone,
) -> Outcome {
    match Relay::of(server).is_folding_for(publishes) {
        true => wait_until_ready(server, id, Readiness::Later),
        false => Ok(()),
    }
}

/// Lets a publish go on, or has it wait for the link or for room there.
pub fn wait_until_ready(server: &mut Server, id: ClientId, readiness: Readiness) -> Outcome {
    let is_away = match readiness {
        Readiness::Ready => false,
        Readiness::Later => !Relay::of(server).topology.is_up(),
        Readiness::Down => true,
    };
    if is_away && !outage::prefers_errors(server) {
        return Err(outage::wait_for_connection(server, id, server.now()));
    }
    outage::stop_waiting(server, id);
    match readiness {
        Readiness::Ready => Ok(()),
        Readiness::Down => Err(LINK_DOWN.into()),
        Readiness::Later => {
            Relay::of(server).wake_when_ready(id);
            if let Some(answers) = &mut session(server, id).answers {
                answers.is_in_line = true;
            }
            Err(Stop::Retry(Wait::Extension))
        }
    }
}
