//! Delivery.
//!
//! A channel's own subscribers get a message first, then those of the matching patterns, each in
//! subscription order. Nothing is written here: a message is only queued on the clients that listen
//! now. Nor is it kept for others, unless a `history` rule names its channel.

use super::message::Message;
use super::{PubSub, Published};
use crate::client::{Clients, Kind};
use crate::stringmatch::string_match;
use crate::work::Work;

impl PubSub {
    /// Queues a message for everyone who listens (Redis: `pubsubPublishMessage`).
    ///
    /// `kind` is `Channel`, or `Shard` for a message that no pattern sees.
    pub fn publish(
        &mut self,
        clients: &mut Clients,
        kind: Kind,
        channel: &[u8],
        payload: &[u8],
    ) -> Published {
        let mut message = Message::new(kind, channel, payload);
        let mut matching = Work::NONE;
        // Redis has neither history nor views, and by default these two calls do nothing.
        let mut extras = self.keep(clients, kind, channel, [payload]);

        // One lookup finds the channel's own subscribers.
        let (channels, nodes) = self.topics_and_nodes(kind);
        if let Some(entry) = channels.find(channel) {
            let topic = &mut channels[entry].value;
            topic.count(1, payload.len());
            message.address_to(topic, nodes);
            for subscriber in topic.subscribers.iter(nodes) {
                message.send_to(clients, subscriber.client);
            }
            extras += self.send_to_views(clients, kind, entry, payload);
        }

        // No lookup can find a pattern, so each is tried in turn.
        if kind == Kind::Channel && !self.has_many_patterns() {
            for pubsub_pattern in self.pubsub_patterns.iter(&self.pattern_nodes) {
                let pattern = self.distinct_patterns[pubsub_pattern.pattern].key();
                matching += Work::matching(pattern, channel);
                if string_match(pattern, channel) {
                    message.send_by_pattern(clients, pubsub_pattern.client, pattern);
                }
            }
        } else if kind == Kind::Channel {
            // Past a handful, an index finds the same ones sooner.
            matching = self.send_by_index(clients, &mut message);
        }

        let deliveries = message.deliveries() + extras.deliveries;
        let work = matching + message.work() + extras.work;
        message.release(&mut clients.blocks);
        self.totals.count(1, payload.len(), deliveries);
        Published { deliveries, work }
    }
}
