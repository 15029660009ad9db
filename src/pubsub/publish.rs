//! Delivery (Redis: `pubsubPublishMessage`).
//!
//! A channel's own subscribers get a message first, then those of the matching patterns, each in
//! subscription order. Nothing is written here: messages are only queued on the clients.

use super::message::{Frames, Head, Message};
use super::registry::{PubSub, Subscription, Topic, Totals};
use crate::arena::{Arena, Index};
use crate::client::{ClientId, Clients, Kind};
use crate::stringmatch::string_match;
use crate::work::Work;

/// Up to this many pattern subscriptions, walking them is as quick as asking the index.
const HANDFUL: usize = 2;

pub struct Published {
    /// A client counts once for each of its subscriptions that matched.
    pub deliveries: usize,
    pub work: Work,
}

impl PubSub {
    /// Queues a message for everyone who listens. `kind` is `Channel` or `Shard`.
    #[inline]
    pub fn publish(
        &mut self,
        clients: &mut Clients,
        kind: Kind,
        channel: &[u8],
        payload: &[u8],
    ) -> Published {
        let entry = self.topics_and_nodes(kind).0.find(channel);
        let matching = self.match_patterns(kind, channel);
        let sent = self.send(clients, kind, entry, channel, payload);
        Published {
            work: matching + sent.work,
            ..sent
        }
    }

    /// Sends to the channel's `entry`, if it has one, and to the patterns that were just matched.
    pub(super) fn send(
        &mut self,
        clients: &mut Clients,
        kind: Kind,
        entry: Option<Index>,
        channel: &[u8],
        payload: &[u8],
    ) -> Published {
        let mut message = Message::new(channel, payload);
        let mut work = Work::copying(channel.len() + payload.len());
        if let Some(entry) = entry {
            let (channels, nodes) = self.topics_and_nodes(kind);
            let topic = &mut channels[entry].value;
            topic.count(1, payload.len());
            send_to_topic(clients, topic, nodes, &mut message, Head::of(kind, channel));
        }
        if !self.scratch.patterns.is_empty() {
            work += self.send_to_patterns(clients, &mut message);
        }
        let deliveries = message.finish(&mut clients.blocks);
        self.totals.count(1, deliveries);
        Published {
            deliveries,
            work: work + Work::DELIVERY * deliveries,
        }
    }

    /// How many subscriptions a publish would reach.
    pub fn count_receivers(&mut self, kind: Kind, channel: &[u8]) -> usize {
        let direct = self
            .topic(kind, channel)
            .map_or(0, |topic| topic.subscribers.len());
        self.match_patterns(kind, channel);
        let count = |&pattern| self.distinct_patterns[pattern].value.subscribers.len();
        direct + self.scratch.patterns.iter().map(count).sum::<usize>()
    }

    /// Returns the work of putting them in order.
    fn send_to_patterns(&mut self, clients: &mut Clients, message: &mut Message) -> Work {
        let patterns = &self.distinct_patterns;
        if let [only] = self.scratch.patterns[..] {
            let head = Head::PatternMessage(patterns[only].key());
            send_to_topic(
                clients,
                &patterns[only].value,
                &self.subscriptions,
                message,
                head,
            );
            return Work::NONE;
        }

        self.merge_subscribers();
        let (patterns, scratch) = (&self.distinct_patterns, &mut self.scratch);
        let Some(&(_, first, _)) = scratch.receivers.first() else {
            return Work::NONE;
        };
        let audience = audience(first, scratch.receivers.len());
        scratch
            .frames
            .resize_with(scratch.patterns.len(), Frames::default);
        for &(_, client, pattern) in &scratch.receivers {
            let frames = &mut scratch.frames[scratch.patterns.partition_point(|&p| p < pattern)];
            let head = Head::PatternMessage(patterns[pattern].key());
            if patterns[pattern].value.subscribers.len() == 1 {
                message.send_to_one(clients, client, head);
            } else {
                message.send_shared(clients, client, head, frames, audience);
            }
        }
        scratch
            .frames
            .drain(..)
            .for_each(|frames| frames.release(&mut clients.blocks));
        Work::SORTING * scratch.receivers.len()
    }

    /// Leaves the patterns that match `channel` in the scratch space. Returns the work.
    #[inline]
    pub(super) fn match_patterns(&mut self, kind: Kind, channel: &[u8]) -> Work {
        let matches = &mut self.scratch.patterns;
        matches.clear();
        if kind == Kind::Shard || self.pubsub_patterns.is_empty() {
            return Work::NONE;
        }
        let mut work = Work::NONE;
        if self.use_index && self.pubsub_patterns.len() > HANDFUL {
            work = self.pattern_index.find_matches(channel, matches);
        } else {
            for pubsub_pattern in self.pubsub_patterns.iter(&self.subscriptions) {
                let pattern = self.distinct_patterns[pubsub_pattern.topic].key();
                if string_match(pattern, channel) {
                    matches.push(pubsub_pattern.topic);
                }
                work += Work::matching(pattern, channel);
            }
        }
        matches.sort_unstable();
        matches.dedup();
        work
    }

    /// Puts the subscribers of all matched patterns in the order of `pubsub_patterns`.
    fn merge_subscribers(&mut self) {
        let receivers = &mut self.scratch.receivers;
        receivers.clear();
        for &pattern in &self.scratch.patterns {
            let nodes = self.distinct_patterns[pattern]
                .value
                .subscribers
                .iter(&self.subscriptions);
            receivers.extend(nodes.map(|node| (node.sequence, node.client, pattern)));
        }
        receivers.sort_unstable_by_key(|&(sequence, ..)| sequence);
    }

    /// Who a publish would reach, in order, each with the pattern that it would come by.
    pub fn receivers(
        &mut self,
        kind: Kind,
        channel: &[u8],
    ) -> impl Iterator<Item = (ClientId, Option<&[u8]>)> {
        self.match_patterns(kind, channel);
        self.merge_subscribers();
        let direct = self
            .topic(kind, channel)
            .into_iter()
            .flat_map(|topic| self.subscribers(topic));
        let by_pattern = self.scratch.receivers.iter();
        direct.map(|node| (node.client, None)).chain(
            by_pattern
                .map(|&(_, client, pattern)| (client, Some(self.distinct_patterns[pattern].key()))),
        )
    }
}

/// Walks one topic's list of subscribers.
#[inline]
fn send_to_topic(
    clients: &mut Clients,
    topic: &Topic,
    nodes: &Arena<Subscription>,
    message: &mut Message,
    head: Head,
) {
    let Some(first) = topic.subscribers.first().map(|node| nodes[node].client) else {
        return;
    };
    if topic.subscribers.len() == 1 {
        return message.send_to_one(clients, first, head);
    }
    let (mut frames, audience) = (Frames::default(), audience(first, topic.subscribers.len()));
    for subscription in topic.subscribers.iter(nodes) {
        message.send_shared(clients, subscription.client, head, &mut frames, audience);
    }
    frames.release(&mut clients.blocks);
}

/// A number that is the same for topics with the same subscribers, and tends to differ otherwise.
/// Their messages then lie side by side, undisturbed by those for others.
pub(super) fn audience(first: ClientId, size: usize) -> usize {
    const GOLDEN_RATIO: u32 = 0x9e37_79b9;
    ((first.slot ^ (size as u32) << 16).wrapping_mul(GOLDEN_RATIO) >> 27) as usize
}

impl Topic {
    #[inline]
    pub(super) fn count(&mut self, messages: usize, payload_bytes: usize) {
        self.messages += messages as u64;
        self.payload_bytes += payload_bytes as u64;
    }
}

impl Totals {
    #[inline]
    pub(super) fn count(&mut self, messages: usize, deliveries_each: usize) {
        self.published += messages as u64;
        self.delivered += (messages * deliveries_each) as u64;
        self.unheard += if deliveries_each == 0 {
            messages as u64
        } else {
            0
        };
    }
}
