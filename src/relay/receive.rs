//! What comes down a link: replies, which are matched with their requests, and messages.

use std::borrow::Cow;

use log::debug;

use super::link::{LinkId, Role};
use super::repair::Repaired;
use super::request::{Expect, TopicName, Transaction};
use super::{IDLE_ROOM, Relay};
use crate::client::Kind;
use crate::resp::Repeat;
use crate::resp::reply::{self, Items, Reply, Unreadable, Value};

const OUT_OF_STEP: &str = "it sent a reply that answers no request";

/// A message to publish locally.
pub struct Message<'a> {
    /// `Channel` or `Shard`.
    pub kind: Kind,
    pub channel: Cow<'a, [u8]>,
    pub payload: Cow<'a, [u8]>,
}

impl Message<'_> {
    fn into_owned(self) -> Message<'static> {
        Message {
            kind: self.kind,
            channel: self.channel.into_owned().into(),
            payload: self.payload.into_owned().into(),
        }
    }
}

/// One value from a link, which has been acted on.
pub struct Received<'a> {
    pub length: usize,
    /// Only if the value is a message, and not a further copy of one.
    pub message: Option<Message<'a>>,
}

impl Received<'_> {
    fn without_message(length: usize) -> Self {
        Self {
            length,
            message: None,
        }
    }
}

enum Trouble {
    Unreadable(Unreadable),
    Unacceptable(String),
}

impl From<Unreadable> for Trouble {
    fn from(unreadable: Unreadable) -> Self {
        Self::Unreadable(unreadable)
    }
}

impl From<String> for Trouble {
    fn from(reason: String) -> Self {
        Self::Unacceptable(reason)
    }
}

/// Tells a new message from a further copy of the last one.
///
/// The upstream sends a message once for the channel and once for each matching pattern, with
/// nothing in between. Only the first copy is used: publishing it locally reaches all subscribers,
/// in this server's order. Until a confirmation changes the subscriptions, the next message on that
/// channel comes by the same ones. So a copy is new if its channel differs or its pattern repeats.
#[derive(Default)]
pub struct Deduplicator {
    /// Whether the last thing on the main link was a message.
    is_open: bool,
    channel: Vec<u8>,
    number: u64,
}

impl Deduplicator {
    /// Takes note of a reply on the main link. No copy of an earlier message can follow that.
    pub fn close(&mut self) {
        self.is_open = false;
    }

    fn start(&mut self, channel: &[u8]) {
        self.is_open = true;
        self.number += 1;
        channel.clone_into(&mut self.channel);
        self.channel.shrink_to(IDLE_ROOM);
    }
}

impl Relay {
    /// Acts on the first value in `bytes`. Gives nothing if more are needed, or if the link has failed.
    pub fn receive<'a>(&mut self, id: LinkId, bytes: &'a [u8]) -> Option<Received<'a>> {
        match self.take_value(id, bytes) {
            Ok(taken) => return Some(taken),
            Err(Trouble::Unreadable(Unreadable::Incomplete)) => {}
            Err(Trouble::Unreadable(Unreadable::Malformed)) => {
                self.fail(id, "it does not speak RESP")
            }
            Err(Trouble::Unacceptable(reason)) => self.fail(id, &reason),
        }
        None
    }

    fn take_value<'a>(&mut self, id: LinkId, bytes: &'a [u8]) -> Result<Received<'a>, Trouble> {
        let link = self.links.get_mut(&id).ok_or(Unreadable::Incomplete)?;
        if let Some(length) = reply::attribute_length(bytes)? {
            return Ok(Received::without_message(length));
        }
        let expects_count = matches!(link.next_expected(), Some(Expect::Publish(_)));
        let has_strays = link.repairer.has_strays();
        let Reply { value, length } = match bytes.first() {
            Some(b'$') if expects_count => {
                let stray = reply::parse(bytes)?;
                link.repairer
                    .keep_stray(stray.value.text().unwrap_or_default());
                return Ok(Received::without_message(stray.length));
            }
            Some(b'>') if has_strays => {
                let Repaired { whole, length } = link.repairer.repair(bytes)?;
                let message = self.take_push(id, reply::parse(&whole)?.value.items())?;
                let message = message.map(Message::into_owned);
                return Ok(Received { length, message });
            }
            _ if has_strays => reply::parse(bytes)?,
            _ => next_value(link.next_expected(), bytes)?,
        };
        let Value::Push(items) = value else {
            self.take_reply(id, value)?;
            return Ok(Received::without_message(length));
        };
        let message = self.take_push(id, items)?;
        Ok(Received { length, message })
    }

    fn take_push<'a>(
        &mut self,
        id: LinkId,
        push: Items<'a>,
    ) -> Result<Option<Message<'a>>, String> {
        let mut items = push;
        let verb = items.next_text().unwrap_or_default();
        let role = self.links[&id].role;
        match verb {
            b"message" if role == Role::Discovery => self.ask_for_masters(),
            b"message" | b"pmessage" | b"smessage" if role.carries_messages() => {
                return self.take_message(id, verb, items);
            }
            b"sunsubscribe" if role == Role::Shard => {
                self.shard_channel_ended(id, next_part(&mut items)?);
            }
            _ if verb.ends_with(b"subscribe") => self.take_reply(id, Value::Push(push))?,
            _ => {}
        }
        Ok(None)
    }

    /// Takes the `parts` that follow a message's verb. Returns the message if it is a new one.
    fn take_message<'a>(
        &mut self,
        id: LinkId,
        verb: &[u8],
        mut parts: Items<'a>,
    ) -> Result<Option<Message<'a>>, String> {
        let kind = if verb == b"smessage" {
            Kind::Shard
        } else {
            Kind::Channel
        };
        let pattern = match verb {
            b"pmessage" => Some(next_part(&mut parts)?),
            _ => None,
        };
        let channel = next_part(&mut parts)?;
        let payload = next_part(&mut parts)?;
        let is_new = match pattern {
            Some(pattern) => self.is_first_copy(id, pattern, channel),
            // After a migration, a node may still send what has come by another link.
            None if kind == Kind::Shard => {
                self.links[&id].role != Role::Shard || self.topics.has_shard_channel(id, channel)
            }
            None => {
                self.deduplicator.start(channel);
                true
            }
        };
        self.counters.received += u64::from(is_new);
        Ok(is_new.then(|| Message {
            kind,
            channel: channel.into(),
            payload: payload.into(),
        }))
    }

    /// Lets the deduplicator know how a batch ended, since further copies of that may follow.
    pub(super) fn note_last_message(&mut self, id: LinkId, message: &Repeat) {
        // The verb, or else the pattern.
        let source = &message.argv()[0];
        if message.is_by_pattern() {
            self.deduplicator.close();
            self.is_first_copy(id, source, message.channel());
        } else if source == b"message" {
            self.deduplicator.start(message.channel());
        }
    }

    fn is_first_copy(&mut self, id: LinkId, pattern: &[u8], channel: &[u8]) -> bool {
        let Some(pattern) = self.topics.live_on(id, Kind::Pattern, pattern) else {
            return false;
        };
        let deduplicator = &mut self.deduplicator;
        let is_first = !deduplicator.is_open
            || pattern.last_message == deduplicator.number
            || deduplicator.channel != channel;
        if is_first {
            deduplicator.start(channel);
        }
        pattern.last_message = deduplicator.number;
        is_first
    }

    fn take_reply(&mut self, id: LinkId, reply: Value) -> Result<(), String> {
        let error = reply.error();
        if let Some(error) = error {
            self.learn_from_error(id, error);
        }
        let link = self.links.get_mut(&id).expect("it replied");
        if link.role == Role::Main {
            self.deduplicator.close();
        }
        match (link.next_expected().ok_or(OUT_OF_STEP)?, reply) {
            (Expect::Barrier(topic), Value::Error(error)) => {
                let name = topic.name.as_ref().into();
                let kind = topic.kind;
                self.unsubscribe_failed(id, TopicName { kind, name }, error);
                return Ok(());
            }
            (expect, _) if error.is_none() && !fits(expect, reply) => {
                return Err(OUT_OF_STEP.into());
            }
            _ => {}
        }
        let expect = link.take_expected().ok_or(OUT_OF_STEP)?;
        self.waiting.has_news |= link.queued_bytes() <= self.config.queue_limit / 2;
        match expect {
            Expect::Greeting => return self.greeted(id, reply),
            Expect::Login => self.logged_in(id, error),
            Expect::Limit(limit) => self.learn_limit(id, limit, reply),
            Expect::Role => return self.learn_role(id, reply),
            Expect::OwnSlots => self.learn_own_slots(id, reply),
            Expect::Members => self.learn_members(id, reply),
            Expect::Slots => return self.learn_slots(id, reply),
            Expect::Master => return self.learn_master(id, reply),
            Expect::Exec => return self.executed(id, reply),
            Expect::Publish(forward) => self.published(id, forward, reply),
            Expect::Queued(forward) => self.queued(id, forward, reply),
            Expect::Multi => link.transaction = error.is_none().then(Transaction::default),
            Expect::Subscribe { topic, serial } => self.subscribed(id, &topic, serial, error),
            Expect::Unsubscribe(topic) | Expect::Barrier(topic) => {
                self.unsubscribed(id, topic, error);
            }
            Expect::Anything => {
                error.inspect(|error| debug!("The upstream says: {}", error.escape_ascii()));
            }
        }
        Ok(())
    }
}

fn next_part<'a>(push: &mut Items<'a>) -> Result<&'a [u8], &'static str> {
    push.next_text().ok_or("it sent a push that lacks a part")
}

/// Whether a reply that is no error can be the one expected. If not, later ones would be taken for
/// the answers to other clients' requests.
fn fits(expect: &Expect, reply: Value) -> bool {
    match (expect, reply) {
        (Expect::Subscribe { topic, .. }, Value::Push(mut items)) => {
            let confirms = items
                .next_text()
                .is_some_and(|verb| !verb.ends_with(b"unsubscribe"));
            confirms && items.next_text() == Some(topic.name.as_ref())
        }
        (Expect::Unsubscribe(_) | Expect::Anything, Value::Push(_)) => true,
        (Expect::Subscribe { .. } | Expect::Unsubscribe(_), _) | (_, Value::Push(_)) => false,
        (Expect::Publish(_), _) => matches!(reply, Value::Integer(_)),
        (Expect::Queued(_), _) => matches!(reply, Value::Integer(_) | Value::Text(b"QUEUED")),
        _ => true,
    }
}

fn next_value<'a>(expect: Option<&Expect>, bytes: &'a [u8]) -> Result<Reply<'a>, Unreadable> {
    match (expect, bytes.first()) {
        (Some(Expect::Exec), Some(b'*')) => reply::parse_head(bytes),
        // A publish's answer waits for its message, if that is half here. The publisher is then not
        // told of a delivery that has yet to be queued.
        (Some(Expect::Publish(_)), Some(b':')) => {
            let count = reply::parse_head(bytes)?;
            let rest = &bytes[count.length..];
            if rest.starts_with(b">") && reply::parse(rest) == Err(Unreadable::Incomplete) {
                return Err(Unreadable::Incomplete);
            }
            Ok(count)
        }
        _ => reply::parse(bytes),
    }
}
