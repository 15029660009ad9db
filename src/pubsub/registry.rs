//! Who is subscribed to what.
//!
//! A *topic* is a channel, a pattern or a shard channel. It has an entry in its kind's dict for
//! exactly as long as it has a subscriber. One [`Subscription`] node is in the topic's list, in
//! its client's list and, for a pattern, in `pubsub_patterns`. All three are in subscription order.
//!
//! Redis searches lists to find a subscription. Here `by_client` finds it, and its links do the rest.

use std::collections::VecDeque;

use super::batch::Route;
use super::message::Frames;
use super::pattern_index::PatternIndex;
use crate::adlist::{Linked, Links, List};
use crate::arena::{Arena, Index};
use crate::client::{Client, ClientId, Clients, Kind, OfClient};
use crate::dict::{Dict, Seed};
use crate::name::Name;

/// Marks the list of one topic's subscribers.
pub struct OfTopic;
/// Marks the list of all pattern subscriptions.
pub struct OfServer;

/// One client's subscription to one topic. For a pattern it is Redis's `pubsubPattern`.
pub struct Subscription {
    pub client: ClientId,
    /// Its topic's entry in the dict.
    pub topic: Index,
    /// Later subscriptions have higher numbers.
    pub(super) sequence: u64,
    of_topic: Links,
    of_client: Links,
    of_server: Links,
}

macro_rules! linked {
    ($list:ty, $field:ident) => {
        impl Linked<$list> for Subscription {
            #[inline]
            fn links(&self) -> &Links {
                &self.$field
            }

            fn links_mut(&mut self) -> &mut Links {
                &mut self.$field
            }
        }
    };
}

linked!(OfTopic, of_topic);
linked!(OfClient, of_client);
linked!(OfServer, of_server);

#[derive(Default)]
pub struct Topic {
    pub subscribers: List<OfTopic>,
    /// What was published to a channel since it gained its first subscriber.
    pub messages: u64,
    pub payload_bytes: u64,
}

/// A channel gained its first subscriber, or lost its last.
pub struct Change {
    pub channel: Name,
    pub occupied: bool,
}

/// Counts of messages, for INFO.
#[derive(Default)]
pub struct Totals {
    pub published: u64,
    pub delivered: u64,
    pub unheard: u64,
}

pub struct PubSub {
    pub(super) pubsub_channels: Dict<Name, Topic>,
    pub(super) pubsubshard_channels: Dict<Name, Topic>,
    /// Every pattern subscription. Walking it is the plain way to find a message's receivers.
    pub(super) pubsub_patterns: List<OfServer>,
    /// Each pattern once, however many clients share it. The index points in here.
    pub(super) distinct_patterns: Dict<Name, Topic>,
    pub(super) pattern_index: PatternIndex,
    pub(super) subscriptions: Arena<Subscription>,
    /// From a client and a topic to their subscription.
    by_client: Dict<[u8; 9], Index>,
    last_sequence: u64,

    /// The setting `pattern-index`.
    pub use_index: bool,
    /// Changes that the server has yet to announce. `None` unless it wants them.
    pub changes: Option<VecDeque<Change>>,
    /// Topics that have lost their last subscriber. `None` unless an extension wants them.
    pub vacated: Option<VecDeque<(Kind, Name)>>,
    pub totals: Totals,
    pub(super) scratch: Scratch,
}

/// Working space of a publish, kept so that it allocates nothing.
#[derive(Default)]
pub(super) struct Scratch {
    /// The patterns that match, sorted.
    pub patterns: Vec<Index>,
    /// The frames for each of `patterns`.
    pub frames: Vec<Frames>,
    /// Their subscriptions in delivery order, as sequence number, client and pattern.
    pub receivers: Vec<(u64, ClientId, Index)>,
    /// For a batch: its bursts, and the patterns that match each, one run after another.
    pub routes: Vec<Route>,
    pub batch_patterns: Vec<Index>,
}

impl PubSub {
    pub fn new(seed: &Seed) -> Self {
        Self {
            pubsub_channels: Dict::new(seed),
            pubsubshard_channels: Dict::new(seed),
            pubsub_patterns: List::default(),
            distinct_patterns: Dict::new(seed),
            pattern_index: PatternIndex::default(),
            subscriptions: Arena::default(),
            by_client: Dict::new(seed),
            last_sequence: 0,
            use_index: true,
            changes: None,
            vacated: None,
            totals: Totals::default(),
            scratch: Scratch::default(),
        }
    }

    /// Appends a client to a topic's subscribers, unless it is one
    /// (Redis: `pubsubSubscribeChannel`, `pubsubSubscribePattern`).
    pub fn subscribe(&mut self, clients: &mut Clients, client: ClientId, kind: Kind, name: &[u8]) {
        let (topic, is_first) = self
            .topics_mut(kind)
            .find_or_add(name.into(), Topic::default);
        let (entry, is_new) = self.by_client.find_or_add(key(client, kind, topic), || {
            self.last_sequence += 1;
            let (sequence, links) = (self.last_sequence, Links::default());
            let (of_topic, of_client, of_server) = (links, links, links);
            let node = Subscription {
                client,
                topic,
                sequence,
                of_topic,
                of_client,
                of_server,
            };
            self.subscriptions.insert(node)
        });
        if !is_new {
            return;
        }
        let node = self.by_client[entry].value;
        let (topics, nodes) = self.topics_and_nodes(kind);
        topics[topic].value.subscribers.add_node_tail(nodes, node);
        clients[client].subscriptions[kind as usize].add_node_tail(nodes, node);
        if kind == Kind::Pattern {
            self.pubsub_patterns
                .add_node_tail(&mut self.subscriptions, node);
            if is_first {
                self.pattern_index.insert(topic, name);
            }
        }
        if is_first {
            self.note_change(kind, name, true);
        }
    }

    /// Ends a subscription, if there is one
    /// (Redis: `pubsubUnsubscribeChannel`, `pubsubUnsubscribePattern`).
    pub fn unsubscribe(
        &mut self,
        clients: &mut Clients,
        client: ClientId,
        kind: Kind,
        name: &[u8],
    ) {
        if let Some(topic) = self.topics_mut(kind).find(name) {
            self.leave(clients, client, kind, topic);
        }
    }

    /// Ends a client's oldest subscription of this kind. Returns whether it had one.
    pub fn unsubscribe_oldest(
        &mut self,
        clients: &mut Clients,
        client: ClientId,
        kind: Kind,
    ) -> bool {
        let oldest = clients[client].subscriptions[kind as usize].first();
        oldest
            .map(|node| self.leave(clients, client, kind, self.subscriptions[node].topic))
            .is_some()
    }

    fn leave(&mut self, clients: &mut Clients, client: ClientId, kind: Kind, topic: Index) {
        let Some(entry) = self.by_client.find(&key(client, kind, topic)) else {
            return;
        };
        let node = self.by_client.delete(entry).value;
        if kind == Kind::Pattern {
            self.pubsub_patterns
                .unlink_node(&mut self.subscriptions, node);
        }
        let (topics, nodes) = self.topics_and_nodes(kind);
        clients[client].subscriptions[kind as usize].unlink_node(nodes, node);
        topics[topic].value.subscribers.unlink_node(nodes, node);
        nodes.remove(node);
        if topics[topic].value.subscribers.is_empty() {
            let deleted = topics.delete(topic);
            if kind == Kind::Pattern {
                self.pattern_index.remove(topic, deleted.key());
            }
            self.note_change(kind, deleted.key(), false);
            if let Some(vacated) = &mut self.vacated {
                vacated.push_back((kind, deleted.key().into()));
            }
        }
    }

    fn note_change(&mut self, kind: Kind, name: &[u8], occupied: bool) {
        if let (Kind::Channel, Some(changes)) = (kind, &mut self.changes) {
            changes.push_back(Change {
                channel: name.into(),
                occupied,
            });
        }
    }

    /// Moves resizes along and frees working space, whether or not there is traffic.
    pub fn cron(&mut self) {
        const STEPS: usize = 2000;
        for kind in Kind::ALL {
            self.topics_mut(kind).rehash(STEPS);
        }
        self.by_client.rehash(STEPS);
        if self
            .scratch
            .receivers
            .capacity()
            .max(self.scratch.batch_patterns.capacity())
            > STEPS
        {
            self.scratch = Scratch::default();
        }
    }

    fn topics_mut(&mut self, kind: Kind) -> &mut Dict<Name, Topic> {
        self.topics_and_nodes(kind).0
    }

    #[inline]
    pub(super) fn topics_and_nodes(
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

fn key(client: ClientId, kind: Kind, topic: Index) -> [u8; 9] {
    let ([a, b, c, d], [e, f, g, h]) = (client.slot.to_le_bytes(), topic.get().to_le_bytes());
    [kind as u8, a, b, c, d, e, f, g, h]
}

/// Questions.
impl PubSub {
    pub fn topics(&self, kind: Kind) -> &Dict<Name, Topic> {
        match kind {
            Kind::Channel => &self.pubsub_channels,
            Kind::Pattern => &self.distinct_patterns,
            Kind::Shard => &self.pubsubshard_channels,
        }
    }

    pub fn topic(&self, kind: Kind, name: &[u8]) -> Option<&Topic> {
        self.topics(kind)
            .peek(name)
            .map(|entry| &self.topics(kind)[entry].value)
    }

    pub fn subscribers(&self, topic: &Topic) -> impl Iterator<Item = &Subscription> {
        topic.subscribers.iter(&self.subscriptions)
    }

    /// The list `pubsub_patterns`.
    pub fn pattern_subscriptions(&self) -> impl Iterator<Item = &Subscription> {
        self.pubsub_patterns.iter(&self.subscriptions)
    }

    /// What a client is subscribed to, oldest first.
    pub fn names_of(&self, client: &Client, kind: Kind) -> impl Iterator<Item = &[u8]> + use<'_> {
        let nodes = client.subscriptions[kind as usize].iter(&self.subscriptions);
        nodes.map(move |node| self.topics(kind)[node.topic].key())
    }

    /// Panics unless the dicts, the lists and the index tell one story.
    #[cfg(test)]
    pub fn check_invariants(&self, clients: &Clients) {
        let nodes = &self.subscriptions;
        let mut listed = 0;
        for kind in Kind::ALL {
            self.topics(kind).check_invariants();
            for entry in self.topics(kind).iter() {
                entry.value.subscribers.check_invariants(nodes);
                assert!(!entry.value.subscribers.is_empty());
                assert!(
                    self.subscribers(&entry.value)
                        .is_sorted_by_key(|node| node.sequence)
                );
                for node in self.subscribers(&entry.value) {
                    assert_eq!(self.topics(kind)[node.topic].key(), entry.key());
                    assert!(
                        self.by_client
                            .peek(&key(node.client, kind, node.topic))
                            .is_some()
                    );
                    let own = &clients[node.client].subscriptions[kind as usize];
                    own.check_invariants(nodes);
                    assert!(own.iter(nodes).any(|other| std::ptr::eq(other, node)));
                    listed += 1;
                }
            }
        }
        assert_eq!((listed, listed), (nodes.len(), self.by_client.len()));
        self.by_client.check_invariants();
        self.pubsub_patterns.check_invariants(nodes);
        let by_pattern = self
            .distinct_patterns
            .iter()
            .map(|entry| entry.value.subscribers.len());
        assert_eq!(self.pubsub_patterns.len(), by_pattern.sum());
        self.pattern_index.check_invariants();
        assert_eq!(self.pattern_index.len(), self.distinct_patterns.len());
    }
}
