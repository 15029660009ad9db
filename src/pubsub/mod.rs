//! Channels, patterns and delivery (Redis: `pubsub.c`).
//!
//! Read [`subscribe`] and then [`publish`]: they are the whole of pub/sub. The code in [`fast`]
//! gives the same bytes in less time, and can wait for a second reading.
//!
//! A *topic* is a channel, a pattern or a shard channel. It has an entry in its kind's dict for
//! exactly as long as it has a subscriber. Every list here is in subscription order.
//!
//! [`history`] and [`groups`] go beyond Redis, and are off by default. Clients reach them through
//! [`views`], and a channel also has its entry while it has one of those.

mod changes;
mod fast;
mod frame;
mod groups;
mod history;
#[cfg(test)]
mod invariants;
mod lists;
mod memory;
mod message;
mod publish;
mod questions;
mod snapshot;
mod subscribe;
mod views;

use std::collections::VecDeque;
use std::ops::AddAssign;

use crate::adlist::List;
use crate::arena::{Arena, Index};
use crate::client::{ClientId, Kind};
use crate::dict::{Dict, Seed};
use crate::name::Name;
use crate::work::Work;
pub use changes::Change;
pub use fast::{BATCH_MESSAGES, PatternIndex};
pub use history::{Clocks, Id, NOW, Portion, Reader, Seen, Stamp, Summary, ViewChange, would_cut};
#[cfg(test)]
pub use history::{
    History,
    journal::{CatchUpStep, Moment, log_bytes, message_bytes},
};
pub use lists::Topic;
use lists::{OfServer, PubsubPattern, Subscription};
pub use snapshot::Snapshot;
pub use views::{Envelope, Form, Payload, Prefixes, View};

/// How many buckets of each dict the cron moves, if the dict is being resized.
const REHASH_STEPS: usize = 2000;

pub struct PubSub {
    /// From a channel's name to its subscribers.
    pubsub_channels: Dict<Name, Topic>,
    /// The same for SSUBSCRIBE and SPUBLISH.
    pubsubshard_channels: Dict<Name, Topic>,
    /// One node for each pair of a client and a pattern.
    pubsub_patterns: List<OfServer>,
    /// Each pattern once, however many clients share it.
    distinct_patterns: Dict<Name, Topic>,

    /// Where the nodes of the lists live.
    subscriptions: Arena<Subscription>,
    pattern_nodes: Arena<PubsubPattern>,
    last_sequence: u64,

    finder: fast::Finder,
    matcher: fast::Matcher,
    lookahead: fast::Lookahead,

    pub views: views::Views,
    pub history: history::History,
    pub members: groups::Members,

    /// Changes that the server has yet to announce. `None` unless it wants them.
    pub changes: Option<VecDeque<Change>>,
    /// Topics that have lost their last subscriber. `None` unless an extension wants them.
    pub vacated: Option<VecDeque<(Kind, Name)>>,
    /// The memory that an extension keeps for the topics, as it last said.
    pub extension_bytes: usize,
    pub totals: Totals,
}

/// What came of a publish.
#[derive(Default)]
pub struct Published {
    /// A client counts once for each of its subscriptions that matched, and a queue group once.
    pub deliveries: usize,
    pub work: Work,
}

impl AddAssign for Published {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.deliveries += other.deliveries;
        self.work += other.work;
    }
}

/// One delivery that a publish would make, or could make to a member of a queue group.
pub struct Receiver<'a> {
    pub client: ClientId,
    /// The pattern that it would come by, or the name of the view.
    pub pattern: Option<&'a [u8]>,
}

/// Counts of messages, for INFO.
#[derive(Default)]
pub struct Totals {
    pub published: u64,
    pub delivered: u64,
    pub unheard: u64,
    /// Of payloads alone.
    pub published_bytes: u64,
    pub delivered_bytes: u64,
}

impl Totals {
    /// Counts deliveries of one message that are made apart from its publish.
    pub fn count_deliveries(&mut self, deliveries: usize, payload_bytes: usize) {
        self.delivered += deliveries as u64;
        self.delivered_bytes += (payload_bytes * deliveries) as u64;
    }

    #[inline]
    fn count(&mut self, messages: usize, payload_bytes: usize, deliveries_each: usize) {
        self.published += messages as u64;
        self.delivered += (messages * deliveries_each) as u64;
        self.published_bytes += payload_bytes as u64;
        self.delivered_bytes += (payload_bytes * deliveries_each) as u64;
        if deliveries_each == 0 {
            self.unheard += messages as u64;
        }
    }
}

impl PubSub {
    pub fn new(seed: &Seed, run_id: &str) -> Self {
        Self {
            pubsub_channels: Dict::new(seed),
            pubsubshard_channels: Dict::new(seed),
            pubsub_patterns: List::default(),
            distinct_patterns: Dict::new(seed),
            subscriptions: Arena::default(),
            pattern_nodes: Arena::default(),
            last_sequence: 0,
            finder: fast::Finder::new(seed),
            matcher: fast::Matcher::default(),
            lookahead: fast::Lookahead::default(),
            views: views::Views::default(),
            history: history::History::new(seed, run_id),
            members: groups::Members::default(),
            changes: None,
            vacated: None,
            extension_bytes: 0,
            totals: Totals::default(),
        }
    }

    /// The setting `pattern-index`.
    pub fn use_index(&mut self, is_on: bool) {
        self.matcher.is_on = is_on;
    }

    /// Moves resizes along and frees working space, whether or not there is traffic.
    pub fn cron(&mut self) {
        for kind in Kind::ALL {
            self.topics_mut(kind).rehash(REHASH_STEPS);
        }
        self.finder.rehash(REHASH_STEPS);
        self.history.cron(REHASH_STEPS);
        self.matcher.shrink();
        self.lookahead.shrink();
    }

    pub fn topics(&self, kind: Kind) -> &Dict<Name, Topic> {
        match kind {
            Kind::Channel => &self.pubsub_channels,
            Kind::Pattern => &self.distinct_patterns,
            Kind::Shard => &self.pubsubshard_channels,
        }
    }

    pub fn subscription(&self, node: Index) -> &Subscription {
        &self.subscriptions[node]
    }

    pub fn topic(&self, kind: Kind, name: &[u8]) -> Option<&Topic> {
        let topics = self.topics(kind);
        topics.peek(name).map(|entry| &topics[entry].value)
    }

    pub fn subscribers(&self, topic: &Topic) -> impl Iterator<Item = &Subscription> + use<'_> {
        topic.subscribers.iter(&self.subscriptions)
    }

    #[inline]
    fn topics_mut(&mut self, kind: Kind) -> &mut Dict<Name, Topic> {
        self.topics_and_nodes(kind).0
    }

    /// A kind's dict, together with the nodes of its lists.
    #[inline]
    fn topics_and_nodes(
        &mut self,
        kind: Kind,
    ) -> (&mut Dict<Name, Topic>, &mut Arena<Subscription>) {
        let topics = match kind {
            Kind::Channel => &mut self.pubsub_channels,
            Kind::Pattern => &mut self.distinct_patterns,
            Kind::Shard => &mut self.pubsubshard_channels,
        };
        (topics, &mut self.subscriptions)
    }
}
