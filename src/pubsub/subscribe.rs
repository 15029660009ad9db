//! Subscribing and unsubscribing.
//!
//! No command creates or deletes a channel. The first subscriber adds its key to the dict, and the
//! last to leave deletes it, so a channel costs memory only while someone listens.
//!
//! Redis has one pair of functions for channels and one for patterns. Here a pattern is a topic
//! like any other, and has a [`PubsubPattern`] besides.

use super::PubSub;
use super::lists::{PubsubPattern, Subscription, Topic};
use crate::arena::Index;
use crate::client::{ClientId, Clients, Kind};

impl PubSub {
    /// Appends a client to a topic's subscribers, unless it is one already
    /// (Redis: `pubsubSubscribeChannel`).
    pub fn subscribe(&mut self, clients: &mut Clients, client: ClientId, kind: Kind, name: &[u8]) {
        let topics = self.topics_mut(kind);
        let (topic, is_first) = topics.find_or_add(name.into(), Topic::default);
        self.join(clients, client, kind, name, topic, is_first);
    }

    /// Makes a subscription to the `topic` called `name`, which `is_first` if it was just added.
    #[inline]
    pub(super) fn join(
        &mut self,
        clients: &mut Clients,
        client: ClientId,
        kind: Kind,
        name: &[u8],
        topic: Index,
        is_first: bool,
    ) {
        let Some(vacancy) = self.unless_subscribed(kind, client, topic) else {
            return;
        };

        // One new node joins two lists: the topic's subscribers, and the client's subscriptions.
        let node = self.subscriptions.insert(Subscription::new(client, topic));
        let (topics, nodes) = self.topics_and_nodes(kind);
        topics[topic].value.subscribers.add_node_tail(nodes, node);
        clients[client].subscriptions[kind as usize].add_node_tail(nodes, node);
        self.finder.fill(vacancy, &mut self.subscriptions, node);

        if kind == Kind::Pattern {
            self.append_pubsub_pattern(node);
            self.join_pattern_view(clients, node);
        }
        if let Some(view) = self.view_name(kind, name) {
            self.join_view(clients, node, view, is_first);
        } else if is_first {
            self.topic_added(kind, topic, name);
        }
    }

    /// Redis: `pubsubSubscribePattern`.
    fn append_pubsub_pattern(&mut self, node: Index) {
        let Subscription { client, topic, .. } = self.subscriptions[node];
        self.last_sequence += 1;
        let pubsub_pattern = PubsubPattern::new(client, topic, self.last_sequence);
        let pattern_node = self.pattern_nodes.insert(pubsub_pattern);
        self.pubsub_patterns
            .add_node_tail(&mut self.pattern_nodes, pattern_node);
        self.subscriptions[node].pubsub_pattern = Some(pattern_node);
        self.matcher.forget_matches();
    }

    /// Ends a subscription, if there is one (Redis: `pubsubUnsubscribeChannel`).
    pub fn unsubscribe(
        &mut self,
        clients: &mut Clients,
        client: ClientId,
        kind: Kind,
        name: &[u8],
    ) {
        if let Some(topic) = self.topics_mut(kind).find(name)
            && let Some(node) = self.find_subscription(kind, client, topic)
        {
            self.leave(clients, kind, node);
        }
    }

    /// Ends a client's oldest subscription of this kind. Returns whether it had one.
    pub fn unsubscribe_oldest(
        &mut self,
        clients: &mut Clients,
        client: ClientId,
        kind: Kind,
    ) -> bool {
        let Some(oldest) = clients[client].subscriptions[kind as usize].first() else {
            return false;
        };
        self.leave(clients, kind, oldest);
        true
    }

    /// Takes a subscription out of its lists and frees it.
    fn leave(&mut self, clients: &mut Clients, kind: Kind, node: Index) {
        let Subscription { client, topic, .. } = self.subscriptions[node];
        let is_view = self.leave_view(clients, kind, node);
        let (topics, nodes) = self.topics_and_nodes(kind);
        topics[topic].value.subscribers.unlink_node(nodes, node);
        clients[client].subscriptions[kind as usize].unlink_node(nodes, node);
        let subscription = nodes.remove(node);

        if topics[topic].value.is_unused() {
            let deleted = topics.delete(topic);
            if !is_view {
                self.topic_removed(kind, topic, deleted.key());
            }
        }
        if let Some(pattern_node) = subscription.pubsub_pattern {
            self.remove_pubsub_pattern(pattern_node);
        }
        self.finder.remove(&subscription);
    }

    /// Redis: `pubsubUnsubscribePattern`.
    fn remove_pubsub_pattern(&mut self, pattern_node: Index) {
        self.pubsub_patterns
            .unlink_node(&mut self.pattern_nodes, pattern_node);
        self.pattern_nodes.remove(pattern_node);
        self.matcher.forget_matches();
    }
}
