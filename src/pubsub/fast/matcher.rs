//! Delivery to patterns by way of the [`PatternIndex`].
//!
//! - Replaces: the walk of `pubsub_patterns` in [`PubSub::publish`], past a handful of nodes.
//! - Gains: only the patterns that match are visited, and those of the last channel are kept.
//! - Held to the plain path by: `the_server_does_what_the_model_says`, whose model walks the list.
//!
//! The index finds patterns in no particular order. Sorting their subscribers by sequence number
//! gives the order of the list.

use super::frames::{Audience, SharedFrames};
use super::pattern_index::PatternIndex;
use crate::arena::Index;
use crate::client::{ClientId, Clients};
use crate::pubsub::PubSub;
use crate::pubsub::frame::Head;
use crate::pubsub::message::Message;
use crate::stringmatch::Passes;
use crate::work::Work;

/// Up to this many nodes, walking `pubsub_patterns` is as quick as asking the index.
const HANDFUL: usize = 2;
/// The matches of a longer channel are not kept.
const LONGEST_KEPT_CHANNEL: usize = 256;
/// Working space keeps room for this many items when the cron comes by.
const IDLE_ROOM: usize = 2000;

#[derive(Default)]
pub struct Matcher {
    /// The setting `pattern-index`.
    pub is_on: bool,
    pub(super) index: PatternIndex,
    /// What all the patterns together can cost.
    pub passes: Passes,

    /// The channel that the matches below are for, while `are_matches_kept`.
    channel: Vec<u8>,
    are_matches_kept: bool,
    /// A caller has found them for the publish that is running, which must try no pattern itself.
    pub(super) are_matches_given: bool,
    patterns: Vec<Index>,
    /// The subscribers of `patterns`, in the order of `pubsub_patterns`.
    receivers: Vec<Receiver>,
    /// During a delivery, the frames for each of `patterns`.
    frames: Vec<SharedFrames>,
}

struct Receiver {
    sequence: u64,
    client: ClientId,
    /// A position in `patterns`.
    pattern: usize,
}

impl Matcher {
    pub fn add_pattern(&mut self, entry: Index, pattern: &[u8]) {
        self.index.insert(entry, pattern);
        self.passes += Passes::of(pattern);
    }

    pub fn remove_pattern(&mut self, entry: Index, pattern: &[u8]) {
        self.index.remove(entry, pattern);
        self.passes -= Passes::of(pattern);
    }

    /// To be called whenever `pubsub_patterns` changes.
    pub fn forget_matches(&mut self) {
        self.are_matches_kept = false;
    }

    pub fn shrink(&mut self) {
        if self.receivers.capacity() > IDLE_ROOM {
            self.forget_matches();
            self.patterns = Vec::new();
            self.receivers = Vec::new();
            self.frames = Vec::new();
        }
    }

    fn has_matches_of(&self, channel: &[u8]) -> bool {
        (self.are_matches_kept && self.channel == channel) || self.are_matches_given
    }

    /// Panics unless the index is sound and has this many patterns.
    #[cfg(test)]
    pub fn check_invariants(&self, patterns: usize) {
        self.index.check_invariants();
        assert_eq!(self.index.len(), patterns);
    }
}

impl PubSub {
    /// Whether the index is the quicker way, or the only one that knows a view's glob.
    #[inline]
    pub(in crate::pubsub) fn has_many_patterns(&self) -> bool {
        (self.pubsub_patterns.len() > HANDFUL && self.matcher.is_on)
            || self.matcher.are_matches_given
            || self.views.patterns > 0
    }

    /// Sends a message to the subscribers of every pattern that matches. Returns the work of
    /// finding them.
    pub(in crate::pubsub) fn send_by_index(
        &mut self,
        clients: &mut Clients,
        message: &mut Message,
    ) -> Work {
        let work = self.find_receivers(message.channel());
        let matcher = &mut self.matcher;
        let Some(first) = matcher.receivers.first() else {
            return work;
        };
        let audience = Audience::new(first.client, matcher.receivers.len());
        let frames = &mut matcher.frames;
        frames.resize_with(matcher.patterns.len(), SharedFrames::default);

        for receiver in &matcher.receivers {
            let entry = &self.distinct_patterns[matcher.patterns[receiver.pattern]];
            if entry.value.subscribers.len() == 1 {
                message.send_by_pattern(clients, receiver.client, entry.key());
            } else {
                let head = Head::PatternMessage(entry.key());
                let shared = &mut frames[receiver.pattern];
                message.send_shared(clients, receiver.client, head, audience, shared);
            }
        }
        for shared in frames.drain(..) {
            shared.release(&mut clients.blocks);
        }
        work
    }

    /// The entries of the patterns that match `channel`, in no particular order.
    pub(in crate::pubsub) fn matching_patterns(&mut self, channel: &[u8]) -> Vec<Index> {
        let mut patterns = Vec::new();
        if !self.pubsub_patterns.is_empty() {
            self.matcher.index.find_matches(channel, &mut patterns);
        }
        patterns
    }

    fn find_receivers(&mut self, channel: &[u8]) -> Work {
        let matcher = &mut self.matcher;
        if matcher.has_matches_of(channel) {
            return Work::STEP;
        }
        matcher.patterns.clear();
        let work = matcher.index.find_matches(channel, &mut matcher.patterns);
        work + self.merge_subscribers(channel)
    }

    /// Takes a caller's word for the `patterns` that match `channel`. Returns the work.
    pub(super) fn take_matches(&mut self, channel: &[u8], patterns: &[Index]) -> Work {
        if self.matcher.has_matches_of(channel) {
            return Work::NONE;
        }
        patterns.clone_into(&mut self.matcher.patterns);
        self.merge_subscribers(channel)
    }

    /// Lists the subscribers of the patterns that were just found for `channel`.
    fn merge_subscribers(&mut self, channel: &[u8]) -> Work {
        let matcher = &mut self.matcher;
        let needs_sorting = matcher.patterns.len() > 1;
        matcher.receivers.clear();
        for (pattern, &entry) in matcher.patterns.iter().enumerate() {
            let subscribers = &self.distinct_patterns[entry].value.subscribers;
            for subscription in subscribers.iter(&self.subscriptions) {
                let node = subscription.pubsub_pattern.filter(|_| needs_sorting);
                matcher.receivers.push(Receiver {
                    sequence: node.map_or(0, |node| self.pattern_nodes[node].sequence),
                    client: subscription.client,
                    pattern,
                });
            }
        }
        if needs_sorting {
            let receivers = &mut matcher.receivers;
            receivers.sort_unstable_by_key(|receiver| receiver.sequence);
        }
        matcher.are_matches_kept = channel.len() <= LONGEST_KEPT_CHANNEL;
        if matcher.are_matches_kept {
            channel.clone_into(&mut matcher.channel);
        }
        Work::SORTING * matcher.receivers.len()
    }
}
