//! Where kept messages live, and the account of their memory.
//!
//! Each message is in two orders at once: its channel's *log*, and one list of all messages by age.
//! Both are oldest first, so the oldest of all is also the oldest of its log.

use std::collections::VecDeque;
use std::hint::black_box;

use super::id::{Epoch, Id, Stamp};
use crate::adlist::{Linked, Links, List};
use crate::arena::{Arena, Index};
use crate::config::Retention;
use crate::dict::{Dict, DictEntry, Seed};
use crate::name::Name;
use crate::output::WeakSpan;
use crate::pubsub::fast::frames::MEDIUM_BODY;
use crate::time::{Nanos, SECOND};

/// A log's queue gives up its room once it uses no more than this part of it.
const SPARSE: usize = 4;

/// Marks the list of all messages.
pub struct ByAge;
/// Marks the list of the cursors in one log.
pub struct OfLog;

pub struct Kept {
    pub payload: Box<[u8]>,
    /// A copy of a large payload that readers are being sent, for the next reader to share.
    pub lent: Option<Box<WeakSpan>>,
    /// It wraps around below zero, for a message from before the server's start.
    published: Nanos,
    pub log: Index,
    by_age: Links,
}

impl Kept {
    pub fn age(&self, now: Nanos) -> Nanos {
        now.wrapping_sub(self.published)
    }
}

impl Linked<ByAge> for Kept {
    fn links(&self) -> &Links {
        &self.by_age
    }

    fn links_mut(&mut self) -> &mut Links {
        &mut self.by_age
    }
}

/// One channel's history. A *position* counts the messages that it has seen, from 0.
pub struct Log {
    /// The last few, with none missing in between.
    messages: VecDeque<Index>,
    /// The position of the next message.
    pub end: u64,
    pub epoch: Epoch,
    /// The position of the message whose N is 1. Those before it only wait to be dropped.
    pub epoch_start: u64,
    pub retention: Retention,
    /// The [`History::revision`](super::History::revision) that the last three are up to date with.
    pub revision: u64,
    /// A view reads it, so it stays even with no message, and its count goes on.
    pub is_held: bool,
    /// It comes from `history-file`, and stays in the same way until its readers can be back.
    pub awaits_readers: bool,
    /// [`Store::appended`] as of its newest message.
    pub last_appended: u64,
    pub payload_bytes: usize,
    pub cursors: List<OfLog>,
}

impl Log {
    pub fn new(epoch: Epoch, retention: Retention, revision: u64) -> Self {
        Self {
            messages: VecDeque::new(),
            end: 0,
            epoch,
            epoch_start: 0,
            retention,
            revision,
            is_held: false,
            awaits_readers: false,
            last_appended: 0,
            payload_bytes: 0,
            cursors: List::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.messages.len()
    }

    /// The position of its oldest message.
    pub fn start(&self) -> u64 {
        self.end - self.messages.len() as u64
    }

    /// The message at `position`, if it is kept and of this epoch.
    pub fn get(&self, position: u64) -> Option<Index> {
        let at = position.checked_sub(self.start())?;
        let message = self.messages.get(at as usize).copied();
        message.filter(|_| position >= self.epoch_start)
    }

    pub fn id(&self, position: u64) -> Id {
        Id {
            epoch: self.epoch,
            number: position - self.epoch_start + 1,
        }
    }

    fn is_used(&self) -> bool {
        self.len() > 0 || self.is_held || self.awaits_readers
    }

    pub fn stamp(&self, position: u64) -> Stamp {
        Stamp::new(self.epoch, position - self.epoch_start + 1)
    }
}

pub struct Store {
    pub logs: Dict<Name, Log>,
    pub messages: Arena<Kept>,
    by_age: List<ByAge>,
    /// Of the messages, and of the logs that have any. An empty log is its subscribers' cost.
    pub memory: usize,
    pub logs_with_messages: usize,
    /// How many messages it has ever taken.
    pub appended: u64,
}

impl Store {
    pub fn new(seed: &Seed) -> Self {
        Self {
            logs: Dict::new(seed),
            messages: Arena::default(),
            by_age: List::default(),
            memory: 0,
            logs_with_messages: 0,
            appended: 0,
        }
    }

    pub fn log(&self, log: Index) -> &Log {
        &self.logs[log].value
    }

    pub fn log_mut(&mut self, log: Index) -> &mut Log {
        &mut self.logs[log].value
    }

    pub fn preload<const N: usize>(&mut self, channels: &[&[u8]]) {
        for log in self.logs.find_together::<N>(channels).into_iter().flatten() {
            black_box(self.log(log).messages.back().copied());
        }
    }

    pub fn oldest_first(&self) -> impl Iterator<Item = &Kept> {
        self.by_age.iter(&self.messages)
    }

    /// The log of the oldest message of all.
    pub fn oldest_log(&self) -> Option<Index> {
        self.by_age.first().map(|kept| self.messages[kept].log)
    }

    /// The position of the oldest message that a log's rule still lets it keep at `now`.
    pub fn first_valid(&self, log: Index, now: Nanos) -> u64 {
        let log = self.log(log);
        let lifetime = Nanos::from(log.retention.seconds) * SECOND;
        let has_expired = |&kept: &Index| self.messages[kept].age(now) >= lifetime;
        let expired = match log.messages.front() {
            Some(oldest) if has_expired(oldest) => log.messages.partition_point(has_expired),
            _ => 0,
        };
        let by_count = log.end.saturating_sub(log.retention.count.into());
        let by_time = log.start() + expired as u64;
        by_time.max(by_count).max(log.epoch_start)
    }

    /// A log's newest message, if its rule still lets it keep that at `now`.
    pub fn last_valid(&self, log: Index, now: Nanos) -> Option<&Kept> {
        let &newest = self.log(log).messages.back()?;
        (self.first_valid(log, now) < self.log(log).end).then(|| &self.messages[newest])
    }

    /// The length of a log's payloads from `position` on.
    pub fn payload_bytes_from(&self, log: Index, position: u64) -> usize {
        let log = self.log(log);
        let earlier = log.messages.range(..(position - log.start()) as usize);
        let lengths = earlier.map(|&kept| self.messages[kept].payload.len());
        log.payload_bytes - lengths.sum::<usize>()
    }

    pub fn append(&mut self, log: Index, payload: &[u8], now: Nanos) {
        let kept = self.messages.insert(Kept {
            payload: payload.into(),
            lent: None,
            published: now,
            log,
            by_age: Links::default(),
        });
        self.by_age.add_node_tail(&mut self.messages, kept);
        self.memory += message_bytes(payload);
        let entry = &mut self.logs[log];
        if entry.value.messages.is_empty() {
            self.memory += log_bytes(entry.key());
            self.logs_with_messages += 1;
        }
        entry.value.messages.push_back(kept);
        entry.value.end += 1;
        entry.value.payload_bytes += payload.len();
        self.appended += 1;
        entry.value.last_appended = self.appended;
    }

    pub fn remove_oldest(&mut self, log: Index) {
        let entry = &mut self.logs[log];
        let messages = &mut entry.value.messages;
        let kept = messages.pop_front().expect("the log has a message");
        if messages.len() * SPARSE < messages.capacity() && messages.capacity() > SPARSE {
            messages.shrink_to(messages.len() * 2);
        }
        if messages.is_empty() {
            self.memory -= log_bytes(entry.key());
            self.logs_with_messages -= 1;
        }
        self.by_age.unlink_node(&mut self.messages, kept);
        let payload = self.messages.remove(kept).payload;
        entry.value.payload_bytes -= payload.len();
        self.memory -= message_bytes(&payload);
    }

    /// Forgets a channel, and with it its count, unless it has a message or a view.
    pub fn remove_if_unused(&mut self, log: Index) {
        if !self.log(log).is_used() {
            self.logs.delete(log);
        }
    }

    /// Panics unless the logs, the list by age and the account agree.
    #[cfg(test)]
    pub fn check_invariants(&self) {
        self.logs.check_invariants();
        self.by_age.check_invariants(&self.messages);
        let by_age = self.by_age.iter(&self.messages);
        assert!(by_age.is_sorted_by_key(|kept| kept.published as i64));
        let mut memory = 0;
        let mut messages = 0;
        let mut logs = 0;
        for entry in self.logs.iter() {
            assert!(entry.value.is_used());
            if entry.value.len() > 0 {
                memory += log_bytes(entry.key());
                logs += 1;
            }
            for &kept in &entry.value.messages {
                assert_eq!(self.logs[self.messages[kept].log].key(), entry.key());
                memory += message_bytes(&self.messages[kept].payload);
                messages += 1;
            }
        }
        assert_eq!((self.memory, self.logs_with_messages), (memory, logs));
        assert_eq!([self.by_age.len(), self.messages.len()], [messages; 2]);
    }
}

/// What keeping a message costs: its node, its share of a queue at the sparsest, and its payload.
pub fn message_bytes(payload: &[u8]) -> usize {
    let lent = usize::from(payload.len() >= MEDIUM_BODY) * allocation(size_of::<WeakSpan>());
    size_of::<Kept>() + SPARSE * size_of::<Index>() + allocation(payload.len()) + lent
}

/// What a log costs besides: its entry, its share of the dict's tables, its queue and its name.
pub fn log_bytes(channel: &[u8]) -> usize {
    let buckets = 3 * size_of::<Index>();
    let name = usize::from(!Name::is_inline(channel)) * allocation(channel.len());
    size_of::<DictEntry<Name, Log>>() + buckets + allocation(0) + name
}

/// What the C library's `malloc` takes for `bytes`, with its header and rounding.
fn allocation(bytes: usize) -> usize {
    (bytes + 8).next_multiple_of(16).max(32)
}
