//! Looking at the subscriptions without changing them.

use super::{PubSub, Receiver};
use crate::adlist::Linked;
use crate::arena::Index;
use crate::client::{Client, Kind, OfClient};
use crate::work::Work;

impl PubSub {
    pub fn subscription_count(&self) -> usize {
        self.subscriptions.len()
    }

    /// What a client is subscribed to, oldest first.
    pub fn names_of(&self, client: &Client, kind: Kind) -> impl Iterator<Item = &[u8]> + use<'_> {
        let nodes = client.subscriptions[kind as usize].iter(&self.subscriptions);
        nodes.map(move |node| self.topics(kind)[node.topic].key())
    }

    /// The name that a subscription is to, and the next node in its client's list.
    pub fn name_and_next(&self, kind: Kind, node: Index) -> (&[u8], Option<Index>) {
        let subscription = self.subscription(node);
        let next = Linked::<OfClient>::links(subscription).next();
        (self.topics(kind)[subscription.topic].key(), next)
    }

    /// Whether trying the patterns on `channel` would not stall the server.
    #[inline]
    pub fn can_match(&self, channel: &[u8]) -> bool {
        self.matcher.passes.can_afford(channel)
    }

    /// What the patterns' searches of `channel` cost at worst.
    #[inline]
    pub fn search_work(&self, channel: &[u8]) -> Work {
        self.matcher.passes.work_on(channel)
    }

    /// How many subscriptions a publish would reach.
    pub fn count_receivers(&mut self, kind: Kind, channel: &[u8]) -> usize {
        let own = self.topic(kind, channel);
        let mut count = own.map_or(0, |topic| self.deliveries_to(topic));
        if kind == Kind::Channel {
            for entry in self.matching_patterns(channel) {
                count += self.distinct_patterns[entry].value.subscribers.len();
            }
        }
        count
    }

    /// Whom a publish would reach, in order.
    pub fn receivers(&mut self, kind: Kind, channel: &[u8]) -> impl Iterator<Item = Receiver<'_>> {
        let mut pubsub_patterns = Vec::new();
        if kind == Kind::Channel {
            for entry in self.matching_patterns(channel) {
                let subscribers = self.subscribers(&self.distinct_patterns[entry].value);
                pubsub_patterns.extend(subscribers.filter_map(|node| node.pubsub_pattern));
            }
        }
        pubsub_patterns.sort_unstable_by_key(|&node| self.pattern_nodes[node].sequence);

        let own = self.topic(kind, channel).into_iter();
        let own = own.flat_map(|topic| self.listeners(topic));
        own.chain(pubsub_patterns.into_iter().map(|node| {
            let pubsub_pattern = &self.pattern_nodes[node];
            Receiver {
                client: pubsub_pattern.client,
                pattern: Some(self.distinct_patterns[pubsub_pattern.pattern].key()),
            }
        }))
    }
}
