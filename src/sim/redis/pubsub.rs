//! Subscriptions and messages.

use std::collections::BTreeSet;

use super::{Cause, Id, Message, Outcome, Redis, Reply, text};
use crate::client::Kind;
use crate::sim::model::{Bytes, Words};
use crate::stringmatch::string_match;

/// The model has no Lua. It knows a script by its text.
pub const PUBLISHING_SCRIPT: &str = "return(redis.call('PUBLISH',ARGV[1],ARGV[2]))";
/// Under a strict ACL, the only patterns of the relays' user. It lacks the channel `shut`, too.
const STRICT_PATTERNS: [&str; 6] = ["a*", "b", "*b", "?", "ab*", "a?"];

/// Whether a strict ACL keeps a name from the relays' user.
pub fn is_forbidden(kind: Kind, name: &[u8]) -> bool {
    match kind {
        Kind::Pattern => !STRICT_PATTERNS.iter().any(|it| it.as_bytes() == name),
        Kind::Channel | Kind::Shard => name == b"shut",
    }
}

pub fn verb_prefix(kind: Kind) -> &'static str {
    match kind {
        Kind::Channel => "",
        Kind::Pattern => "p",
        Kind::Shard => "s",
    }
}

/// The kind of names that a command takes.
fn kind_of(verb: &[u8]) -> Kind {
    match &verb.to_ascii_lowercase()[..] {
        b"psubscribe" | b"punsubscribe" => Kind::Pattern,
        b"ssubscribe" | b"sunsubscribe" | b"spublish" => Kind::Shard,
        b"shardnumsub" | b"shardchannels" => Kind::Shard,
        _ => Kind::Channel,
    }
}

impl Message {
    pub fn is_for(&self, kind: Kind, name: &[u8]) -> bool {
        match kind {
            Kind::Pattern => self.kind == Kind::Channel && string_match(name, &self.channel),
            Kind::Channel | Kind::Shard => self.kind == kind && self.channel == name,
        }
    }

    /// As a subscriber of `name` gets it.
    pub fn push(&self, kind: Kind, name: &[u8]) -> Reply {
        let mut items = vec![Reply::bulk(format!("{}message", verb_prefix(kind)))];
        items.extend((kind == Kind::Pattern).then(|| Reply::bulk(name)));
        items.extend([&self.channel, &self.payload].map(Reply::bulk));
        Reply::Push(items)
    }
}

impl Redis {
    pub(super) fn check_channels(&self, id: Id, command: &str, words: &Words) -> Outcome {
        let names = match command {
            "publish" | "spublish" => &words[1..2],
            "subscribe" | "psubscribe" | "ssubscribe" => &words[1..],
            _ => &[],
        };
        let is_strict = self.has_strict_acl && self.connections[id].user == b"relay";
        if is_strict && names.iter().any(|it| is_forbidden(kind_of(&words[0]), it)) {
            return Err("NOPERM No permissions to access a channel".into());
        }
        Ok(())
    }

    /// Returns the number of deliveries.
    pub(super) fn deliver(&mut self, kind: Kind, channel: &[u8], payload: &[u8]) -> usize {
        let message = Message {
            moment: self.moment,
            kind,
            channel: channel.into(),
            payload: payload.into(),
        };
        let mut pushes = Vec::new();
        for (id, connection) in self.connections.iter().enumerate() {
            for kind in Kind::ALL {
                let names = connection.subscriptions[kind as usize].iter();
                let names = names.filter(|name| message.is_for(kind, name));
                pushes.extend(names.map(|name| (id, message.push(kind, name))));
            }
        }
        self.messages.push(message);
        let deliveries = pushes.len();
        for (id, push) in pushes {
            self.send(id, push, Cause::Message);
        }
        deliveries
    }

    /// A node of a Cluster knows only its own subscribers.
    fn subscriptions_seen_by(&self, id: Id, kind: Kind) -> impl Iterator<Item = &Bytes> {
        let asker = &self.connections[id].host;
        self.connections.iter().flat_map(move |connection| {
            let names = connection.subscriptions[kind as usize].iter();
            names.filter(move |name| self.topology.is_seen_at(asker, &connection.host, name))
        })
    }

    fn confirm(&mut self, id: Id, kind: Kind, verb: &str, name: &[u8]) {
        let count = |kind: Kind| self.connections[id].subscriptions[kind as usize].len();
        let count = match kind {
            Kind::Shard => count(Kind::Shard),
            _ => count(Kind::Channel) + count(Kind::Pattern),
        };
        let verb = Reply::bulk(format!("{}{verb}", verb_prefix(kind)));
        let items = vec![verb, Reply::bulk(name), Reply::Integer(count)];
        self.reply(id, Reply::Push(items));
    }

    pub(super) fn leave(&mut self, id: Id, kind: Kind, name: &[u8]) {
        self.connections[id].subscriptions[kind as usize].remove(name);
        self.confirm(id, kind, "unsubscribe", name);
    }
}

pub fn subscribe(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    let kind = kind_of(&words[0]);
    for name in &words[1..] {
        redis.connections[id].subscriptions[kind as usize].insert(name.clone());
        redis.confirm(id, kind, "subscribe", name);
    }
    Ok(())
}

pub fn unsubscribe(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    for name in &words[1..] {
        redis.leave(id, kind_of(&words[0]), name);
    }
    Ok(())
}

pub fn publish(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    let deliveries = redis.deliver(kind_of(&words[0]), &words[1], &words[2]);
    redis.answer(id, Reply::Integer(deliveries).own())
}

pub fn numsub(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    let kind = kind_of(&words[1]);
    let mut items = Vec::new();
    for name in &words[2..] {
        let holders = redis
            .subscriptions_seen_by(id, kind)
            .filter(|it| *it == name);
        items.extend([Reply::bulk(name), Reply::Integer(holders.count()).own()]);
    }
    redis.answer(id, Reply::Array(items))
}

pub fn channels(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    let names = redis.subscriptions_seen_by(id, kind_of(&words[1]));
    let matches = |name: &&Bytes| words.get(2).is_none_or(|glob| string_match(glob, name));
    let names = BTreeSet::from_iter(names.filter(matches));
    let names = names.into_iter().map(Reply::bulk).collect();
    redis.answer(id, Reply::Array(names).own())
}

pub fn eval(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    let script = text(&words[1]);
    assert_eq!(script, PUBLISHING_SCRIPT, "the model lacks this script");
    let deliveries = redis.deliver(Kind::Channel, &words[3], &words[4]);
    redis.answer(id, Reply::Integer(deliveries).own())
}
