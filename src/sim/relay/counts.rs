//! Checks the counts that relays give: they are those of one Redis with all the clients.
//!
//! Subscriptions change while a question is on its way. So a count has to lie between those who
//! were subscribed for all of that time, and those who may have been at any of it.

use std::collections::BTreeMap;

use super::author::Tag;
use super::client::{Client, Meaning, Request, Stamp};
use super::fault::{Fault, Findings};
use super::ledger::{Ledger, describe};
use super::scenario::CHANNELS;
use crate::client::Kind;
use crate::resp::reply::Value;
use crate::sim::model::Tally;
use crate::time::{MILLISECOND, Nanos};

/// A relay waits at least this long for the others, before it makes do with less.
const PATIENCE: Nanos = 200 * MILLISECOND;

/// From when a question was sent to when its answer came.
#[derive(Clone, Copy)]
struct Span {
    from: Stamp,
    to: Stamp,
}

/// From `healed` on, no harm is an excuse.
pub fn check(ledger: &Ledger, healed: Stamp, findings: &mut Findings, tally: &mut Tally) {
    let is_unharmed = ledger.clients.iter().all(|it| !ledger.harm_to(it).is_any());
    let receivers = find_receivers(ledger);
    for client in ledger.clients.iter().filter(|it| it.is_at_a_relay()) {
        for (position, request) in client.requests.iter().enumerate() {
            let Some(reply) = request.replies.first().map(|&at| &client.frames[at]) else {
                continue;
            };
            let span = Span {
                from: request.sent,
                to: reply.received,
            };
            let is_prompt = span.to.clock - span.from.clock < PATIENCE;
            let is_exact = (is_unharmed && is_prompt) || span.from.time > healed.time;
            let mut wrong = None;
            if request.is("pubsub") && reply.value().error().is_none() && is_exact {
                wrong = check_answer(ledger, request, reply.value(), span);
                tally.add("counts", 1);
            }
            let work = &ledger.work[client.number][position];
            let publishes = work
                .iter()
                .filter(|it| it.command.form_of("publish").is_some());
            for unheard in publishes.filter(|it| it.answer == Some(Value::Integer(0))) {
                let receiver = Tag::of(&unheard.command.words).and_then(|it| receivers.get(&it));
                wrong = wrong.or(receiver.map(|it| format!("client {it} got the message")));
                tally.add("unheard", 1);
            }
            if let Some(what) = wrong {
                let evidence = format!("{}: {what}", describe(client, position));
                findings.add(Fault::WrongCount, evidence);
            }
        }
    }
}

/// Says what is wrong with an answer to PUBSUB, if anything is.
fn check_answer(ledger: &Ledger, request: &Request, reply: Value, span: Span) -> Option<String> {
    let verb = &request.words[1];
    let kind = match verb.starts_with(b"SHARD") {
        true => Kind::Shard,
        false => Kind::Channel,
    };
    let items = Vec::from_iter(reply.items());
    let is_list = verb.ends_with(b"CHANNELS");
    let mut listed = 0;
    for channel in CHANNELS {
        let name = channel.as_bytes();
        let clients = || ledger.clients.iter();
        let least = clients().filter(|it| surely_holds(it, kind, name, span));
        let most = clients().filter(|it| may_hold(it, kind, name, span));
        let allowed = least.count()..=most.count();
        let place = items.iter().position(|&item| item == Value::Text(name));
        listed += usize::from(place.is_some());
        let is_right = match (is_list, place.map(|at| items.get(at + 1))) {
            (true, Some(_)) => *allowed.end() > 0,
            (true, None) => *allowed.start() == 0,
            (false, Some(Some(&Value::Integer(count)))) => allowed.contains(&(count as usize)),
            (false, _) => false,
        };
        if !is_right {
            return Some(format!("{channel} has {allowed:?}"));
        }
    }
    (is_list && listed != items.len()).then(|| "it lists a stranger, or a name twice".into())
}

/// The requests of a client that begin (`true`) or end one subscription.
fn changes<'a>(
    client: &'a Client,
    kind: Kind,
    name: &'a [u8],
) -> impl Iterator<Item = (bool, &'a Request)> {
    let commands = client
        .requests
        .iter()
        .enumerate()
        .flat_map(|(position, request)| {
            let commands = client.commands_of(position).iter();
            commands.map(move |command| (request, command))
        });
    commands.filter_map(move |(request, command)| {
        let has_name = || command.words[1..].iter().any(|it| it == name);
        let first_reply = request.replies.first().map(|&at| client.frames[at].value());
        let joins = command.form_of("subscribe") == Some(kind) && has_name();
        let leaves = command.form_of("unsubscribe") == Some(kind) && has_name();
        let has_failed = first_reply.is_some_and(|it| it.error().is_some() || it == Value::Null);
        ((joins || leaves || command.is("reset")) && !has_failed).then_some((joins, request))
    })
}

fn is_over_by(client: &Client, request: &Request, stamp: Stamp) -> bool {
    let is_whole = request.replies.len() + 1 >= request.words.len();
    let last = request.replies.last().filter(|_| is_whole);
    last.is_some_and(|&at| client.frames[at].received.time < stamp.time)
}

/// Whether it held a subscription when a span began, and whether it changed that during the span.
fn holding(client: &Client, kind: Kind, name: &[u8], span: Span) -> (bool, bool) {
    let mut held = false;
    for (joins, request) in changes(client, kind, name) {
        if is_over_by(client, request, span.from) {
            held = joins;
        } else if request.sent.time < span.to.time && joins != held {
            return (held, true);
        }
    }
    (held, false)
}

fn surely_holds(client: &Client, kind: Kind, name: &[u8], span: Span) -> bool {
    // One that was cut may have been closing for long, unless it has asked for more since.
    let last_sign = match client.is_closed() && client.left_at.is_none() {
        true => client.requests[..client.answered].last().map(|it| it.sent),
        false => client.left_at,
    };
    let has_stayed = last_sign.is_none_or(|it| it.time > span.to.time);
    has_stayed && holding(client, kind, name, span) == (true, false)
}

fn may_hold(client: &Client, kind: Kind, name: &[u8], span: Span) -> bool {
    let was_gone = client.closed_at.is_some_and(|it| it.time < span.from.time);
    !was_gone && holding(client, kind, name, span) != (false, false)
}

/// For each message that was delivered, one client that got it.
fn find_receivers(ledger: &Ledger) -> BTreeMap<Tag, usize> {
    let mut receivers = BTreeMap::new();
    for client in ledger.clients {
        let frames = client.frames.iter();
        let messages = frames.filter(|it| matches!(it.meaning, Meaning::Message(_)));
        let tags = messages.filter_map(|it| Tag::of_word(it.words().pop()?));
        receivers.extend(tags.map(|tag| (tag, client.number)));
    }
    receivers
}
