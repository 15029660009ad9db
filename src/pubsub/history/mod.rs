//! The last messages of the channels that a `history` rule names. Redis keeps none.
//!
//! | File | Job |
//! |---|---|
//! | `rules`, `id`, `store` | which channels, how messages are numbered, and where they live |
//! | `keep` | a publish adds a message, and old ones go |
//! | `cursor`, `catch_up`, `portion` | a reader of `__last__` or `__since__` is sent those that it missed |
//! | `scan` | a reader of `__last__:GLOB` is sent the last of each channel |
//! | `delegate` | an extension may take all of that over |
//! | `file` | all of it outlasts a restart |
//!
//! Invariant: a log sees every message of its channel for as long as its epoch lasts. So a reader
//! who finds an ID missing, or the epoch changed, has missed something, and otherwise has not.

mod catch_up;
mod cursor;
mod delegate;
mod file;
mod id;
#[cfg(test)]
pub mod journal;
mod keep;
mod portion;
mod rules;
mod scan;
mod store;

use std::collections::BTreeMap;

use crate::arena::{Arena, Index};
use crate::config::{HistoryRule, Retention};
use crate::dict::Seed;
use crate::time::Nanos;
use crate::work::Work;
use cursor::Cursor;
pub use cursor::Reader;
use delegate::Delegate;
pub use delegate::ViewChange;
pub use file::Clocks;
use id::Epoch;
pub use id::{Id, NOW, Seen, Stamp};
pub use portion::{Portion, would_cut};
use rules::Rules;
use scan::Scan;
use store::{Log, Store};

/// A run of the cron has this many logs looked at for old messages, or more if it takes that to
/// look at each within `RUNS_PER_SWEEP`.
const LOGS_PER_RUN: usize = 1000;
const RUNS_PER_SWEEP: usize = 50;

pub struct History {
    rules: Rules,
    /// The setting `history-memory`.
    most_memory: usize,
    store: Store,
    cursors: Arena<Cursor>,
    by_reader: BTreeMap<Reader, Index>,
    scans: BTreeMap<Reader, Scan>,
    next_epoch: Epoch,
    /// With this there are no logs. It is set before the first subscription.
    pub delegate: Option<Delegate>,

    /// Rises when the rules change or the counts break. Each log takes note when it is next used,
    /// so neither has to visit a million logs at once.
    revision: u64,
    /// The revision at which the counts last broke.
    broken_at: u64,
    /// Where the sweep for old messages goes on, and how many logs it has yet to look at.
    sweep_from: Index,
    sweep_left: usize,

    pub totals: Totals,
    #[cfg(test)]
    pub journal: journal::Journal,
}

/// Counts of messages, for INFO.
#[derive(Default)]
pub struct Totals {
    /// Dropped or never kept because of `history-memory`.
    pub evicted: u64,
    /// Sent from a log.
    pub replayed: u64,
    /// Gone before a reader that was catching up came to them.
    pub missed: u64,
    /// Published past the delegate that should have kept them.
    pub unkept: u64,
}

/// What is there now, for INFO.
pub struct Usage {
    pub channels: usize,
    pub messages: usize,
    pub memory: usize,
    pub catching_up: usize,
}

/// What a new reader of one channel could get, for PUBSUB HISTORY.
#[derive(Clone, Copy, Default)]
pub struct Summary {
    pub first: Option<Id>,
    pub last: Option<Id>,
    pub count: u64,
    /// Of the payloads.
    pub bytes: usize,
}

impl History {
    pub fn new(seed: &Seed, run_id: &str) -> Self {
        Self {
            rules: Rules::default(),
            most_memory: 0,
            store: Store::new(seed),
            cursors: Arena::default(),
            by_reader: BTreeMap::new(),
            scans: BTreeMap::new(),
            next_epoch: Epoch::first(run_id),
            delegate: None,
            revision: 0,
            broken_at: 0,
            sweep_from: Index::MIN,
            sweep_left: 0,
            totals: Totals::default(),
            #[cfg(test)]
            journal: Default::default(),
        }
    }

    /// The settings `history` and `history-memory`.
    pub fn configure(&mut self, rules: &[HistoryRule], most_memory: usize) {
        self.most_memory = most_memory;
        if self.rules.list != rules {
            self.rules = Rules::new(rules);
            self.revise();
        }
    }

    /// Gives up all that is kept and begins new epochs, as messages may have gone unseen.
    pub fn begin_new_epochs(&mut self) {
        self.revise();
        self.broken_at = self.revision;
    }

    fn revise(&mut self) {
        self.revision += 1;
        self.sweep_left = self.store.logs.len();
    }

    /// Whether it has to see each publish. Logs may outlast the last rule by a moment.
    #[inline]
    fn is_on(&self) -> bool {
        (!self.rules.list.is_empty() || self.store.logs.len() > 0) && self.delegate.is_none()
    }

    /// The rule that decides for `channel`.
    pub fn rule_for(&mut self, channel: &[u8]) -> Option<&HistoryRule> {
        self.rules.find(channel, &mut Work::default())
    }

    pub fn usage(&self) -> Usage {
        let delegate = self.delegate.as_ref();
        Usage {
            channels: self.store.logs_with_messages,
            messages: self.store.messages.len(),
            memory: self.store.memory + delegate.map_or(0, |it| it.memory),
            catching_up: self.cursors.len()
                + self.scans.len()
                + delegate.map_or(0, |it| it.catching_up),
        }
    }

    pub fn summary(&mut self, channel: &[u8], now: Nanos) -> Summary {
        let Some(index) = self.store.logs.find(channel) else {
            return Summary::default();
        };
        self.update(index, &mut Work::default());
        let start = self.store.first_valid(index, now);
        let log = self.store.log(index);
        let mut positions = start..log.end;
        Summary {
            first: positions.clone().next().map(|first| log.id(first)),
            last: positions.next_back().map(|last| log.id(last)),
            count: log.end - start,
            bytes: self.store.payload_bytes_from(index, start),
        }
    }

    /// Sets the sweep its next stretch.
    pub(super) fn cron(&mut self, rehash_steps: usize) {
        let logs = self.store.logs.len();
        let stretch = (logs / RUNS_PER_SWEEP).max(LOGS_PER_RUN).min(logs);
        self.sweep_left = self.sweep_left.max(stretch);
        self.store.logs.rehash(rehash_steps);
    }

    /// Reads the logs of up to `N` channels, only to have them in the cache when they are needed.
    #[inline]
    pub(super) fn preload<const N: usize>(&mut self, channels: &[&[u8]]) {
        if self.is_on() && channels.len() > 1 {
            self.store.preload::<N>(channels);
        }
    }

    /// A channel's log, which from now on stays until [`Self::let_go`].
    pub(super) fn hold(&mut self, channel: &[u8]) -> Index {
        let log = self.find_log(channel, &mut Work::default());
        let log = log.unwrap_or_else(|| self.add_log(channel, Retention::default()));
        self.store.log_mut(log).is_held = true;
        log
    }

    pub(super) fn let_go(&mut self, log: Index) {
        self.store.log_mut(log).is_held = false;
        self.store.remove_if_unused(log);
    }

    /// The ID of the message that is being published.
    pub(super) fn newest_stamp(&self, log: Index) -> Stamp {
        let log = self.store.log(log);
        log.stamp(log.end - 1)
    }

    /// A channel's log, up to date. It is made if there is none and a rule asks for one.
    #[inline]
    fn find_log(&mut self, channel: &[u8], work: &mut Work) -> Option<Index> {
        *work += Work::STEP + Work::hashing(channel.len());
        if let Some(log) = self.store.logs.find(channel) {
            self.update(log, work);
            return Some(log);
        }
        let retention = self.rules.retention(channel, work)?;
        Some(self.add_log(channel, retention))
    }

    fn add_log(&mut self, channel: &[u8], retention: Retention) -> Index {
        let log = Log::new(self.next_epoch.take(), retention, self.revision);
        let (index, _) = self.store.logs.find_or_add(channel.into(), || log);
        index
    }

    /// Has a log take note of the revisions since its last use.
    #[inline]
    fn update(&mut self, log: Index, work: &mut Work) {
        let entry = &mut self.store.logs[log];
        if entry.value.revision == self.revision {
            return;
        }
        let retention = self.rules.retention(entry.key(), work);
        let log = &mut entry.value;
        log.retention = retention.unwrap_or_default();
        if log.revision < self.broken_at {
            log.epoch = self.next_epoch.take();
            log.epoch_start = log.end;
        }
        log.revision = self.revision;
    }
}
