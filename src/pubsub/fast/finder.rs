//! A dict from a client and a topic to their subscription.
//!
//! - Replaces: a search of the topic's list for the client, which is what Redis 3.0 does.
//! - Gains: subscribing and leaving take constant time, however many others have subscribed.
//! - Held to the plain path by: `the_server_does_what_the_model_says`, whose model searches.
//!
//! Most topics only ever have one subscriber. So the client that created a topic gets no entry:
//! for as long as it stays, it is at the head of the list.

use crate::arena::{Arena, Index};
use crate::client::{ClientId, Kind};
use crate::dict::{Dict, Seed};
use crate::pubsub::PubSub;
use crate::pubsub::lists::Subscription;

/// The kind, the client's slot and the topic's entry.
type Key = [u8; 9];

pub struct Finder {
    /// A value is missing only while its entry is a [`Vacancy`].
    nodes: Dict<Key, Option<Index>>,
}

/// The entry for a subscription that is about to be made, if it needs one.
pub struct Vacancy(Option<Index>);

impl Finder {
    pub fn new(seed: &Seed) -> Self {
        Self {
            nodes: Dict::new(seed),
        }
    }

    #[inline]
    pub fn fill(&mut self, vacancy: Vacancy, subscriptions: &mut Arena<Subscription>, node: Index) {
        if let Vacancy(Some(entry)) = vacancy {
            self.nodes[entry].value = Some(node);
            subscriptions[node].finder_entry = Some(entry);
        }
    }

    pub fn remove(&mut self, subscription: &Subscription) {
        if let Some(entry) = subscription.finder_entry {
            self.nodes.delete(entry);
        }
    }

    #[inline]
    pub fn memory(&self) -> usize {
        self.nodes.memory()
    }

    pub fn rehash(&mut self, steps: usize) {
        self.nodes.rehash(steps);
    }

    /// Panics unless exactly `subscriptions` have entries.
    #[cfg(test)]
    pub fn check_invariants<'a>(&self, subscriptions: impl Iterator<Item = &'a Subscription>) {
        self.nodes.check_invariants();
        let entries = subscriptions.filter_map(|subscription| subscription.finder_entry);
        assert_eq!(entries.count(), self.nodes.len());
    }
}

impl PubSub {
    /// The node of a client's subscription to a topic.
    pub(in crate::pubsub) fn find_subscription(
        &self,
        kind: Kind,
        client: ClientId,
        topic: Index,
    ) -> Option<Index> {
        let first = self.topics(kind)[topic].value.subscribers.first()?;
        if self.subscriptions[first].client == client {
            return Some(first);
        }
        let entry = self.finder.nodes.peek(&key(kind, client, topic))?;
        self.finder.nodes[entry].value
    }

    /// Makes a place for a client's subscription to a topic, unless it has one. The same lookup
    /// does both.
    #[inline]
    pub(in crate::pubsub) fn unless_subscribed(
        &mut self,
        kind: Kind,
        client: ClientId,
        topic: Index,
    ) -> Option<Vacancy> {
        let Some(first) = self.topics(kind)[topic].value.subscribers.first() else {
            return Some(Vacancy(None));
        };
        if self.subscriptions[first].client == client {
            return None;
        }
        let nodes = &mut self.finder.nodes;
        let (entry, is_new) = nodes.find_or_add(key(kind, client, topic), || None);
        is_new.then_some(Vacancy(Some(entry)))
    }
}

fn key(kind: Kind, client: ClientId, topic: Index) -> Key {
    let mut key = [kind as u8; 9];
    key[1..5].copy_from_slice(&client.slot.to_le_bytes());
    key[5..].copy_from_slice(&topic.get().to_le_bytes());
    key
}
