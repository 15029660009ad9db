//! What comes down a link: replies, which are matched with their requests, and messages.

use std::borrow::Cow;

use super::Link;
use super::Role;
use super::repair::Repaired;
use super::request::{Change, Counting, Expect, Question, TopicName};
use crate::client::Kind;
use crate::relay::event::Tag;
use crate::resp::reply::{self, Items, Reply, Unreadable, Value};

const OUT_OF_STEP: &str = "it sent a reply that answers no request";

/// One value from a link.
pub enum Arrival<'a> {
    /// It means nothing to the relay, or is only a part of what comes next.
    Nothing,
    Message(Message<'a>),
    /// A reply, and the request that it answers.
    Reply(Expect, Value<'a>),
    /// An `sunsubscribe` that may not have been asked for.
    ShardChannelEnded(&'a [u8]),
    /// The error to an SUNSUBSCRIBE, whose barrier has yet to come.
    NotUnsubscribed(TopicName, &'a [u8]),
}

pub struct Message<'a> {
    /// `Channel` or `Shard`.
    pub kind: Kind,
    /// The pattern by which it came, if any.
    pub pattern: Option<Cow<'a, [u8]>>,
    pub channel: Cow<'a, [u8]>,
    pub payload: Cow<'a, [u8]>,
}

impl<'a> Message<'a> {
    /// From the `parts` that follow a message's verb.
    #[inline]
    fn parse(verb: &[u8], mut parts: Items<'a>) -> Result<Self, Trouble> {
        let kind = match verb {
            b"smessage" => Kind::Shard,
            _ => Kind::Channel,
        };
        let pattern = match verb {
            b"pmessage" => Some(next_part(&mut parts)?.into()),
            _ => None,
        };
        Ok(Self {
            kind,
            pattern,
            channel: next_part(&mut parts)?.into(),
            payload: next_part(&mut parts)?.into(),
        })
    }

    pub fn into_owned(self) -> Message<'static> {
        Message {
            kind: self.kind,
            pattern: self.pattern.map(|pattern| pattern.into_owned().into()),
            channel: self.channel.into_owned().into(),
            payload: self.payload.into_owned().into(),
        }
    }
}

/// Why no value can be taken.
#[derive(Debug, PartialEq)]
pub enum Trouble {
    Incomplete,
    /// The link is of no more use, for this reason.
    Broken(&'static str),
}

impl From<Unreadable> for Trouble {
    fn from(unreadable: Unreadable) -> Self {
        match unreadable {
            Unreadable::Incomplete => Self::Incomplete,
            Unreadable::Malformed => Self::Broken("it does not speak RESP"),
        }
    }
}

impl Link {
    /// Whether the array that answers an EXEC has begun, and not ended.
    #[inline]
    pub fn is_inside_exec(&self) -> bool {
        self.pending.front().is_some_and(|next| next.is_item)
    }

    /// Takes the first value in `bytes`. Returns its meaning and its length.
    #[inline]
    pub fn receive<'a>(&mut self, bytes: &'a [u8]) -> Result<(Arrival<'a>, usize), Trouble> {
        if let Some(length) = reply::attribute_length(bytes)? {
            return Ok((Arrival::Nothing, length));
        }
        let expects_count = matches!(
            self.next_expected(),
            Some(Expect::Publish(_) | Expect::Kept(_))
        );
        let has_strays = self.repairer.has_strays();
        let Reply { value, length } = match bytes.first() {
            Some(b'$') if expects_count => {
                let stray = reply::parse(bytes)?;
                self.repairer
                    .keep_stray(stray.value.text().unwrap_or_default());
                return Ok((Arrival::Nothing, stray.length));
            }
            Some(b'>') if has_strays => {
                let Repaired { whole, length } = self.repairer.repair(bytes)?;
                let mut parts = reply::parse(&whole)?.value.items();
                let message = Message::parse(next_part(&mut parts)?, parts)?;
                return Ok((Arrival::Message(message.into_owned()), length));
            }
            _ if has_strays => reply::parse(bytes)?,
            _ => next_value(self.next_expected(), bytes)?,
        };
        let arrival = match value {
            Value::Push(push) => self.take_push(push)?,
            _ => self.take_reply(value)?,
        };
        Ok((arrival, length))
    }

    #[inline]
    fn take_push<'a>(&mut self, push: Items<'a>) -> Result<Arrival<'a>, Trouble> {
        let mut parts = push;
        let verb = parts.next_text().unwrap_or_default();
        match verb {
            b"message" | b"pmessage" | b"smessage" => {
                Ok(Arrival::Message(Message::parse(verb, parts)?))
            }
            b"sunsubscribe" if self.role == Role::Shard => {
                Ok(Arrival::ShardChannelEnded(next_part(&mut parts)?))
            }
            b"sunsubscribe" if self.role == Role::Exchange => {
                Err(Trouble::Broken("the slot of the exchange has moved"))
            }
            _ if verb.ends_with(b"subscribe") => self.take_reply(Value::Push(push)),
            _ => Ok(Arrival::Nothing),
        }
    }

    fn take_reply<'a>(&mut self, reply: Value<'a>) -> Result<Arrival<'a>, Trouble> {
        let expect = self.next_expected().ok_or(Trouble::Broken(OUT_OF_STEP))?;
        match (expect, reply) {
            (Expect::Change(Change::Barrier(topic)), Value::Error(error)) => {
                let name = topic.name.as_ref().into();
                let kind = topic.kind;
                Ok(Arrival::NotUnsubscribed(TopicName { kind, name }, error))
            }
            // This answers the HELLO behind the AUTH, whose error Redis has left out.
            (Expect::Question(Question::Login), Value::Map(_)) => {
                let login = self.take_expected().expect("it was seen");
                self.take_expected();
                Ok(Arrival::Reply(login, Value::Error(b"WRONGPASS")))
            }
            _ if reply.error().is_some() || fits(expect, reply) => {
                let expect = self.take_expected().expect("it was seen");
                Ok(Arrival::Reply(expect, reply))
            }
            _ => Err(Trouble::Broken(OUT_OF_STEP)),
        }
    }
}

fn next_part<'a>(push: &mut Items<'a>) -> Result<&'a [u8], Trouble> {
    push.next_text()
        .ok_or(Trouble::Broken("it sent a push that lacks a part"))
}

/// Whether a reply that is no error can be the one expected. If not, later ones would be taken for
/// the answers to other clients' requests.
fn fits(expect: &Expect, reply: Value) -> bool {
    match (expect, reply) {
        (Expect::Change(Change::Subscribe { topic, .. }), Value::Push(mut items)) => {
            let confirms = items
                .next_text()
                .is_some_and(|verb| !verb.ends_with(b"unsubscribe"));
            confirms && items.next_text() == Some(topic.name.as_ref())
        }
        (Expect::Change(Change::Unsubscribe(_)) | Expect::Anything, Value::Push(_)) => true,
        (Expect::Counting(Counting::Joining | Counting::Joined), Value::Push(_)) => true,
        (Expect::Tagged(Tag::Markers), Value::Push(_)) => true,
        (Expect::Change(Change::Subscribe { .. } | Change::Unsubscribe(_)), _)
        | (_, Value::Push(_)) => false,
        (Expect::Publish(_), _) => matches!(reply, Value::Integer(_)),
        (Expect::Kept(forwards), _) => reply.items().len() == forwards.len(),
        (Expect::Queued(_), _) => matches!(reply, Value::Integer(_) | Value::Text(b"QUEUED")),
        _ => true,
    }
}

fn next_value<'a>(expect: Option<&Expect>, bytes: &'a [u8]) -> Result<Reply<'a>, Unreadable> {
    match (expect, bytes.first()) {
        (Some(Expect::Exec | Expect::Counting(Counting::Channels(_))), Some(b'*')) => {
            reply::parse_head(bytes)
        }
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

/// Whether an error says that the request may do better later, or elsewhere.
pub fn is_redirection(error: &[u8]) -> bool {
    ["MOVED ", "ASK ", "TRYAGAIN "]
        .iter()
        .any(|code| error.starts_with(code.as_bytes()))
}

/// Whether an error is about the upstream's present state, and not about the request.
pub fn is_passing(error: &[u8]) -> bool {
    ["CLUSTERDOWN ", "LOADING ", "BUSY ", "MASTERDOWN "]
        .iter()
        .any(|code| error.starts_with(code.as_bytes()))
}
