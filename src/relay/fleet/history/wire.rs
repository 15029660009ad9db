//! What a relay asks the store about a channel, and what the answers and notes mean.
//!
//! The store writes an ID as a stream does, with the epoch in decimal.

use std::sync::LazyLock;

use super::readers::Page;
use crate::client::Kind;
use crate::config::Retention;
use crate::pubsub::{Id, Summary};
use crate::relay::fleet::groups::Group;
use crate::relay::messages::{Keep, Keys, compact};
use crate::relay::{LinkId, Relay, Tag};
use crate::resp::reply::{self, Items, Value};

/// A page has about this much, or one message more. The simulation needs it to end after a few.
pub const PAGE_BYTES: usize = if cfg!(test) { 200 } else { 256 * 1024 };
/// More than the answer to `open`, which may have a short message in it.
const OPENED_BYTES: usize = 5000;

static ASK: LazyLock<Vec<u8>> = LazyLock::new(|| compact(include_str!("ask.lua")));
static CHECK: LazyLock<Vec<u8>> = LazyLock::new(|| compact(include_str!("check.lua")));

/// A call of a script on one channel's keys.
pub struct Request {
    script: &'static [u8],
    keys: Keys,
    arguments: Vec<Vec<u8>>,
    echo_bytes: usize,
}

impl Request {
    /// Whether the upstream can be the store.
    pub fn check() -> Self {
        Self {
            script: &CHECK,
            keys: Keys::of(b""),
            arguments: Vec::new(),
            echo_bytes: 0,
        }
    }

    /// Renews the leases of a relay's `groups`, and asks for the newest ID. If it `opens`, it also
    /// asks what a new reader may have.
    pub fn renew(
        channel: &[u8],
        rule: Retention,
        relay: &str,
        groups: &[Group],
        opens: bool,
    ) -> Self {
        let verb = if opens { "open" } else { "renew" };
        let mut arguments = vec![
            verb.into(),
            text(rule.count),
            text(rule.seconds),
            relay.into(),
        ];
        for group in groups {
            arguments.push(group.name.to_vec());
            arguments.extend([group.members, group.ready, group.subscribed].map(text));
        }
        Self {
            script: &ASK,
            keys: Keys::of(channel),
            arguments,
            echo_bytes: OPENED_BYTES,
        }
    }

    /// No message of the channel is longer than `largest`.
    pub fn read(channel: &[u8], after: Id, through: Id, largest: usize) -> Self {
        let id = |id: Id| text(format_args!("{}-{}", u64::from(id.epoch), id.number));
        Self {
            script: &ASK,
            keys: Keys::of(channel),
            arguments: vec!["read".into(), id(after), id(through), text(PAGE_BYTES)],
            echo_bytes: PAGE_BYTES + largest,
        }
    }

    /// Uses up an ID, for messages that were not kept.
    pub fn gap(channel: &[u8], rule: Retention) -> Self {
        Self {
            script: Keep::script(),
            keys: Keys::of(channel),
            arguments: vec![channel.into(), text(rule.count), text(rule.seconds)],
            echo_bytes: 0,
        }
    }

    /// Has messages that were dealt to this relay dealt to others. The store also notes that the
    /// group has no subscriber here.
    pub fn give_back(channel: &[u8], relay: &str, group: &[u8], payloads: &[&[u8]]) -> Self {
        let lease = [b"@", relay.as_bytes(), b":", group].concat();
        let mut arguments = vec![channel.into(), text(0), lease];
        arguments.extend(payloads.iter().map(|payload| payload.to_vec()));
        Self {
            script: Keep::script(),
            keys: Keys::of(channel),
            echo_bytes: arguments.iter().map(Vec::len).sum(),
            arguments,
        }
    }

    /// The link to the server that has its keys, if that is up.
    pub fn link(&self, relay: &Relay) -> Option<LinkId> {
        relay.link_for(Kind::Shard, &self.keys.stream)
    }

    pub fn send(&self, relay: &mut Relay, link: LinkId, tag: u64) {
        let mut words = vec![
            b"EVAL",
            self.script,
            b"2",
            &self.keys.stream,
            &self.keys.state,
        ];
        words.extend(self.arguments.iter().map(Vec::as_slice));
        relay.request(link, Tag::History(tag), &words, self.echo_bytes);
    }
}

fn text(value: impl ToString) -> Vec<u8> {
    value.to_string().into()
}

/// The answer to [`Request::renew`].
pub struct Renewed<'a> {
    pub head: Id,
    pub largest: usize,
    /// Empty unless it opened.
    pub summary: Summary,
    /// The last message, if it is short.
    pub last: Option<&'a [u8]>,
}

impl<'a> Renewed<'a> {
    pub fn parse(reply: Value<'a>) -> Option<Self> {
        let mut items = reply.items();
        let head = next_id(&mut items)?;
        let largest = next_count(&mut items)?;
        let mut summary = Summary::default();
        if items.len() > 0 {
            summary = Summary {
                first: Some(next_id(&mut items)?),
                last: Some(next_id(&mut items)?),
                count: next_count(&mut items)? as u64,
                bytes: next_count(&mut items)?,
            };
        }
        let last = items.next_text();
        Some(Self {
            head,
            largest,
            summary,
            last,
        })
    }
}

/// The answer to [`Request::read`].
pub fn parse_page(reply: Value<'_>, after: Id) -> Option<Page<'_>> {
    let mut items = reply.items();
    let through = next_id(&mut items).filter(|&through| through > after)?;
    let mut messages = Vec::new();
    while items.len() > 0 {
        messages.push((next_id(&mut items)?, items.next_text()?));
    }
    Some(Page {
        after,
        through,
        messages,
    })
}

/// Messages that the store has just kept. With none, it has left `first` unused.
pub struct Note<'a> {
    pub previous: Id,
    pub first: Id,
    pub payloads: Vec<&'a [u8]>,
}

impl<'a> Note<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut items = reply::parse(bytes).ok()?.value.items();
        Some(Self {
            previous: next_id(&mut items)?,
            first: next_id(&mut items)?,
            payloads: Option::from_iter(items.map(Value::text))?,
        })
    }
}

/// An announcement's channel, and how many of its next messages are kept.
pub fn parse_announcement(bytes: &[u8]) -> Option<(&[u8], usize)> {
    let space = memchr::memchr(b' ', bytes)?;
    let count = str::from_utf8(&bytes[..space]).ok()?.parse().ok()?;
    Some((&bytes[space + 1..], count))
}

fn next_id(items: &mut Items) -> Option<Id> {
    let (epoch, number) = str::from_utf8(items.next_text()?).ok()?.split_once('-')?;
    Some(Id {
        epoch: epoch.parse::<u64>().ok()?.into(),
        // So there is room to count on.
        number: number.parse::<i64>().ok()?.try_into().ok()?,
    })
}

fn next_count(items: &mut Items) -> Option<usize> {
    match items.next()? {
        Value::Integer(count) => count.try_into().ok(),
        _ => None,
    }
}
