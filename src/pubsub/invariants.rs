//! What must always be true of the subscriptions, for tests to check after each step.

use super::PubSub;
use super::views::{Form, ViewCounts};
use crate::client::{Clients, Kind};

impl PubSub {
    /// Panics unless the dicts, the lists and the index tell one story.
    pub fn check_invariants(&self, clients: &Clients) {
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

    /// Panics unless exactly the topics with views' names are tied to their real channels.
    fn check_views(&self) {
        let views = &self.views;
        let mut counts = ViewCounts::default();
        let mut tied = 0;
        for channel in self.real_topics(Kind::Channel) {
            for view in views.of(channel.value.viewed) {
                let entry = &self.pubsub_channels[view.topic];
                let name = views.prefixes.parse(entry.key()).unwrap();
                assert_eq!((name.form, name.channel), (view.form, channel.key()));
                let turn = view.turn.map(|node| self.subscriptions[node].topic);
                assert!(turn.is_none_or(|topic| topic == view.topic));
                *counts.subscriptions_mut(view.form) += entry.value.subscribers.len();
                counts.groups += usize::from(view.form == Form::Group);
                tied += 1;
            }
        }
        assert_eq!([views.nodes.len(), views.by_topic.len()], [tied; 2]);
        let channels = self.real_topics(Kind::Channel).count();
        assert_eq!(channels, self.channel_count());
        assert_eq!(counts, views.counts);
    }
}
