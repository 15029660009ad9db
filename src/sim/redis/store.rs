//! What the scripts of `history-store upstream` do. The model has no clock, so nothing expires.

use std::collections::BTreeMap;

use super::{Id, Outcome, Redis, Reply, Shape, text};
use crate::client::Kind;
use crate::relay::Keys;
use crate::sim::model::{Bytes, Words};

/// An epoch and a number.
pub type EntryId = (u64, u64);

/// A use of an ID.
pub struct Entry {
    pub id: EntryId,
    /// `None` for a gap.
    pub payload: Option<Bytes>,
    pub step: usize,
    /// Which command of a transaction it was.
    pub part: usize,
    /// The rule's COUNT has dropped it, or Redis has come back without it.
    pub is_gone: bool,
}

#[derive(Default)]
pub struct Stream {
    /// All that there have ever been.
    pub entries: Vec<Entry>,
    head: EntryId,
    /// The number of restarts as of its last write.
    source: Option<usize>,
    /// By group and inbox: the members, those that are ready, and those that have subscribed.
    leases: BTreeMap<(Bytes, Bytes), [usize; 3]>,
}

#[derive(Default)]
pub struct Store {
    /// By channel.
    pub streams: BTreeMap<Bytes, Stream>,
    pub pages: u64,
    pub given_back: u64,
    /// Calls that kept the messages of several channels.
    pub joint_calls: u64,
    restarts: usize,
    epochs: u64,
}

impl Stream {
    fn kept(&self) -> impl DoubleEndedIterator<Item = (EntryId, &Bytes)> {
        let entries = self.entries.iter().filter(|entry| !entry.is_gone);
        entries.filter_map(|entry| Some((entry.id, entry.payload.as_ref()?)))
    }

    fn trim(&mut self, count: usize) {
        let kept = self
            .entries
            .iter_mut()
            .filter(|it| !it.is_gone && it.payload.is_some());
        kept.rev().skip(count).for_each(|it| it.is_gone = true);
    }
}

impl Redis {
    /// Comes back from a snapshot that lacks the last `steps`. Every connection is lost.
    pub fn restart(&mut self, steps: usize) {
        let saved = self.steps.len().saturating_sub(steps);
        self.store.restarts += 1;
        for stream in self.store.streams.values_mut() {
            for entry in stream.entries.iter_mut().filter(|it| it.step >= saved) {
                entry.is_gone = true;
            }
            let head = stream.kept().next_back().map(|(id, _)| id);
            stream.head = head.unwrap_or_default();
        }
        for id in 0..self.connections.len() {
            self.connections[id].output.clear();
            self.close(id);
        }
    }

    fn stream(&mut self, channel: &[u8]) -> &mut Stream {
        self.store.streams.entry(channel.into()).or_default()
    }

    fn tell(&mut self, topic: &[u8], items: impl IntoIterator<Item = Bytes>) {
        let array = Reply::Array(items.into_iter().map(Reply::Bulk).collect());
        self.deliver(Kind::Shard, topic, &array.encoded(false));
    }

    fn deal(&mut self, channel: &[u8], only: Option<&[u8]>, turn: usize, payloads: &[Bytes]) {
        let mut leases = self.stream(channel).leases.clone();
        leases.retain(|(_, inbox), _| {
            let mut connections = self.connections.iter();
            connections.any(|it| it.subscriptions[Kind::Shard as usize].contains(inbox))
        });
        let all = Vec::from_iter(&leases);
        for group in all.chunk_by(|one, next| one.0.0 == next.0.0) {
            let has_ready = group.iter().any(|(_, counts)| counts[1] > 0);
            let by = only.map_or(usize::from(has_ready), |_| 2);
            let seats = group
                .iter()
                .flat_map(|(key, it)| std::iter::repeat_n(*key, it[by]));
            let seats = Vec::from_iter(seats);
            for (at, payload) in payloads.iter().enumerate().filter(|_| !seats.is_empty()) {
                let (name, inbox) = seats[(turn + at) % seats.len()];
                if only.is_none_or(|only| only == name) {
                    self.tell(inbox, [name.clone(), payload.clone()]);
                }
            }
        }
    }
}

/// The model has no Lua. It knows each script by its first line.
pub fn eval(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    let channel = Keys::channel_of_stream(&words[3]).unwrap();
    let arguments = &words[5..];
    let reply = match text(&words[1]).lines().next().unwrap() {
        "#!lua" if words[2] != b"2" => keep_several(redis, &words[3..], number(&words[2])),
        "#!lua" => keep(redis, channel, &arguments[1..]),
        "#!lua flags=allow-oom" if arguments[0] == b"read" => read(redis, channel, &arguments[1..]),
        "#!lua flags=allow-oom" => renew(redis.stream(channel), channel, arguments),
        "#!lua flags=no-writes" => Reply::Integer(1),
        other => panic!("the model lacks the script {other}"),
    };
    redis.answer(id, reply)
}

fn keep_several(redis: &mut Redis, words: &[Bytes], keys: usize) -> Reply {
    let (keys, mut rest) = words.split_at(keys);
    let mut results = Vec::new();
    redis.store.joint_calls += 1;
    for pair in keys.chunks(2) {
        let arguments = rest.split_off(..=number(&rest[0])).unwrap();
        let channel = Keys::channel_of_stream(&pair[0]).unwrap();
        results.push(keep(redis, channel, &arguments[2..]));
    }
    Reply::Array(results)
}

fn keep(redis: &mut Redis, channel: &[u8], arguments: &[Bytes]) -> Reply {
    let count = number(&arguments[0]);
    let payloads = &arguments[2..];
    let step = redis.moment.step;
    if count == 0 {
        redis.store.given_back += 1;
        let lease = text(&arguments[1][1..]);
        let (relay, group) = lease.split_once(':').unwrap();
        let lease = (group.into(), Keys::of(channel).inbox(relay));
        if let Some([.., subscribed]) = redis.stream(channel).leases.get_mut(&lease) {
            *subscribed = 0;
        }
        redis.deal(channel, Some(group.as_bytes()), step, payloads);
        return Reply::Null;
    }

    let is_cluster = redis.topology.shape == Shape::Cluster;
    let kind = if is_cluster {
        Kind::Channel
    } else {
        Kind::Shard
    };
    let announcement = format!("{} {}", payloads.len(), text(channel));
    redis.deliver(kind, b"__aecast__:history", announcement.as_bytes());

    let store = &mut redis.store;
    let stream = store.streams.entry(channel.into()).or_default();
    let previous = stream.head;
    let ends_in_gap = stream.entries.last().is_some_and(|it| it.payload.is_none());
    if stream.source.replace(store.restarts) != Some(store.restarts) {
        store.epochs += 1;
        stream.head = (store.epochs, 0);
    } else if payloads.is_empty() && ends_in_gap {
        return Reply::Integer(0);
    }
    let first = (stream.head.0, stream.head.1 + 1);
    for at in 0..payloads.len().max(1) {
        stream.head.1 += 1;
        stream.entries.push(Entry {
            id: stream.head,
            payload: payloads.get(at).cloned(),
            step,
            part: redis.moment.part,
            is_gone: false,
        });
    }
    stream.trim(count);

    let mut receivers = 0;
    for payload in payloads {
        receivers = redis.deliver(Kind::Channel, channel, payload);
    }
    let ids = [previous, first].map(id_text);
    redis.tell(&Keys::of(channel).stream, [&ids, payloads].concat());
    redis.deal(channel, None, first.1 as usize, payloads);
    Reply::Integer(receivers)
}

fn read(redis: &mut Redis, channel: &[u8], arguments: &[Bytes]) -> Reply {
    let after = parse_id(&arguments[0]);
    let mut through = parse_id(&arguments[1]);
    let mut room = number(&arguments[2]);
    let mut page = Vec::new();
    redis.store.pages += 1;
    for (id, payload) in redis.stream(channel).kept() {
        if id > after && id <= through {
            page.extend([Reply::Bulk(id_text(id)), Reply::bulk(payload)]);
            room = room.saturating_sub(payload.len() + 64);
            through = if room == 0 { id } else { through };
        }
    }
    page.insert(0, Reply::Bulk(id_text(through)));
    Reply::Array(page)
}

fn renew(stream: &mut Stream, channel: &[u8], arguments: &[Bytes]) -> Reply {
    let inbox = Keys::of(channel).inbox(&text(&arguments[3]));
    stream.leases.retain(|(_, other), _| *other != inbox);
    for lease in arguments[4..].chunks(4) {
        let counts = [1, 2, 3].map(|at| number(&lease[at]));
        stream
            .leases
            .insert((lease[0].clone(), inbox.clone()), counts);
    }
    let lengths = || stream.kept().map(|(_, payload)| payload.len());
    let largest = lengths().max().unwrap_or(0);
    let mut items = vec![Reply::Bulk(id_text(stream.head)), Reply::Integer(largest)];
    if arguments[0] == b"open"
        && let Some((first, _)) = stream.kept().next()
        && let Some((last, payload)) = stream.kept().next_back()
    {
        items.extend([first, last].map(id_text).map(Reply::Bulk));
        items.extend([lengths().count(), lengths().sum()].map(Reply::Integer));
        items.extend((payload.len() < 100).then(|| Reply::bulk(payload)));
    }
    Reply::Array(items)
}

fn number(word: &[u8]) -> usize {
    text(word).parse().unwrap()
}

fn id_text((epoch, number): EntryId) -> Bytes {
    format!("{epoch}-{number}").into()
}

fn parse_id(word: &[u8]) -> EntryId {
    let word = text(word);
    let (epoch, number) = word.split_once('-').unwrap();
    (epoch.parse().unwrap(), number.parse().unwrap())
}
