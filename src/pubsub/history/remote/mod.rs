//! History whose messages are kept, and numbered, by a *store* outside this server.
//!
//! Views, cursors and portions work as ever, but a log holds no messages. It has a [`Mirror`], with
//! copies of what its readers are being sent. Those come a *page* at a time, when a reader needs
//! one that is not here, and so a crowd shares them. Whoever talks to the store calls in here.
//!
//! | File | Job |
//! |---|---|
//! | `mirror` | one channel's newest ID, and its copies |
//! | `reading` | cursors that go through copies, and wait for pages |
//! | `tally` | noticing a message that the store has not kept |

mod mirror;
mod reading;
mod tally;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::History;
use super::id::Id;
use crate::arena::Index;
use crate::config::Retention;
use crate::time::{Nanos, SECOND};
use crate::work::Work;
use mirror::Mirror;
pub use reading::{Page, Wanted};
use tally::Tally;

/// A copy is for the readers who are near it now. It goes after this long.
const COPY_LIFETIME: Nanos = 5 * SECOND;
/// The copies may take this much whatever `history-memory` is, or no page would last until it is read.
const LEAST_MEMORY: usize = 4 << 20;

#[derive(Default)]
pub struct Remote {
    /// By log.
    mirrors: BTreeMap<Index, Mirror>,
    /// Every copy, oldest first. Those of a mirror that has been closed stay until their time.
    by_age: VecDeque<Copied>,
    pub(super) memory: usize,
    /// The time of the last tick.
    now: Nanos,
    /// The logs whose readers wait for a page that nobody has asked for yet.
    to_read: VecDeque<Index>,
    pub tally: Tally,
    /// Channels that begin with this are the server's own, and none of the store's business.
    pub exempt: Option<&'static [u8]>,
    /// The channel of the latest unkept message, until someone takes it for the log.
    pub unkept_on: Option<Box<[u8]>>,
    /// Channels that a reader or a member has left.
    pub vacated: BTreeSet<Box<[u8]>>,
}

struct Copied {
    at: Nanos,
    log: Index,
    id: Id,
}

impl Remote {
    fn mirror(&mut self, log: Index) -> &mut Mirror {
        self.mirrors.entry(log).or_default()
    }

    fn copy(&mut self, log: Index, previous: Id, id: Id, payload: Option<&[u8]>, at: Nanos) {
        let mirror = self.mirror(log);
        let before = mirror.memory;
        if mirror.add(previous, id, payload) {
            let added = mirror.memory - before;
            self.memory += added;
            self.by_age.push_back(Copied { at, log, id });
        }
    }

    pub(super) fn has_spare_copies(&self, most_memory: usize) -> bool {
        let is_old = |oldest: &Copied| oldest.at + COPY_LIFETIME <= self.now;
        self.memory > most_memory.max(LEAST_MEMORY) || self.by_age.front().is_some_and(is_old)
    }

    pub(super) fn drop_oldest_copy(&mut self) {
        let oldest = self.by_age.pop_front().expect("only copies take memory");
        if let Some(mirror) = self.mirrors.get_mut(&oldest.log) {
            self.memory -= mirror.memory;
            mirror.remove(oldest.id);
            self.memory += mirror.memory;
        }
        if self.by_age.is_empty() {
            self.by_age = VecDeque::new();
        }
    }

    pub fn tick(&mut self, now: Nanos) {
        self.now = now;
        self.tally.tick(now);
    }

    pub fn wants_pages(&self) -> bool {
        !self.to_read.is_empty()
    }
}

impl History {
    /// From now on, which must be before the first message, a store keeps them all.
    pub fn keep_remotely(&mut self) {
        self.remote = Some(Remote::default());
    }

    /// For code that runs only with a store.
    pub fn remote(&mut self) -> &mut Remote {
        self.remote.as_mut().expect("a store keeps the messages")
    }

    /// Begins to follow a channel in the store. It must be followed while it has a reader.
    pub fn open_mirror(&mut self, channel: &[u8]) -> Index {
        let log = self.store.logs.find(channel);
        let log = log.unwrap_or_else(|| self.add_log(channel, Retention::default()));
        self.store.log_mut(log).is_mirrored = true;
        log
    }

    pub fn channel_of(&self, log: Index) -> &[u8] {
        self.store.logs[log].key()
    }

    pub fn close_mirror(&mut self, log: Index) {
        let remote = self.remote();
        if let Some(mirror) = remote.mirrors.remove(&log) {
            remote.memory -= mirror.memory;
        }
        self.store.log_mut(log).is_mirrored = false;
        self.store.remove_if_unused(log);
    }

    /// Takes what the store says that a new reader may have: all from `first` on, or nothing.
    pub fn set_start(&mut self, log: Index, first: Option<Id>) {
        let mirror = self.remote().mirror(log);
        mirror.start = first.map_or(mirror.head, Id::before);
    }

    /// Takes a message that the store has sent unasked, since a reader is likely to want it.
    pub fn add_copy(&mut self, log: Index, id: Id, payload: &[u8], now: Nanos) {
        self.remote().copy(log, id.before(), id, Some(payload), now);
    }

    /// Takes note of messages that are being published, in place of keeping them.
    pub(super) fn hear(&mut self, channel: &[u8], count: usize, work: &mut Work) {
        let has_rule = self.rules.find(channel, work).is_some();
        let remote = self.remote();
        remote.tally.is_unkept = false;
        let is_exempt = remote.exempt.is_some_and(|it| channel.starts_with(it));
        if has_rule
            && !is_exempt
            && let unkept @ 1.. = remote.tally.hear(channel, count)
        {
            remote.unkept_on.get_or_insert_with(|| channel.into());
            self.totals.unkept += unkept as u64;
        }
    }
}
