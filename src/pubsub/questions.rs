//! Looking at the subscriptions without changing them.

use super::lists::{Subscription, Topic};
use super::{PubSub, Receiver};
use crate::adlist::Linked;
use crate::arena::Index;
use crate::client::{Client, Kind, OfClient};
use crate::work::Work;

impl PubSub {
    pub fn subscription_count(&self) -> usize {
        self.subscriptions.len()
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

    /// Panics unless the dicts, the lists and the index tell one story.
    #[cfg(test)]
    pub fn check_invariants(&self, clients: &crate::client::Clients) {
        let nodes = &self.subscriptions;
        let mut listed = 0;
        for kind in Kind::ALL {
            self.topics(kind).check_invariants();
            for entry in self.topics(kind).iter() {
                entry.value.subscribers.check_invariants(nodes);
                assert!(!entry.value.is_unused());
                for node in self.subscribers(&entry.value) {
                    assert_eq!(self.topics(kind)[node.topic].key(), entry.key());
                    let found = self.find_subscription(kind, node.client, node.topic);
                    assert!(found.is_some_and(|found| std::ptr::eq(&nodes[found], node)));
                    let own = &clients[node.client].subscriptions[kind as usize];
                    own.check_invariants(nodes);
                    assert!(own.iter(nodes).any(|other| std::ptr::eq(other, node)));
                    assert_eq!(node.pubsub_pattern.is_some(), kind == Kind::Pattern);
                    listed += 1;
                }
            }
        }
        assert_eq!(listed, nodes.len());
        let subscriptions = nodes.iter().map(|(_, node)| node);
        self.finder.check_invariants(subscriptions);
        self.check_views();
        self.history.check_invariants(clients);

        self.pubsub_patterns.check_invariants(&self.pattern_nodes);
        let in_order = self.pubsub_patterns.iter(&self.pattern_nodes);
        assert!(in_order.is_sorted_by_key(|node| node.sequence));
        let patterns = self.distinct_patterns.iter();
        let subscribed: usize = patterns.map(|entry| entry.value.subscribers.len()).sum();
        assert_eq!(self.pubsub_patterns.len(), subscribed);
        assert_eq!(self.pattern_nodes.len(), subscribed);
        self.matcher.check_invariants(self.distinct_patterns.len());
    }
}
