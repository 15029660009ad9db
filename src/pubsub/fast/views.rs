//! Pipelined messages on channels with history or views.
//!
//! - Replaces: the lookups of the channel and of its log that [`PubSub::publish`] makes for each.
//! - Gains: a batch has found the channel already, and a view knows its log. Logs that no view
//!   knows are fetched for the whole batch, so that their cache misses overlap.
//! - Held to the plain path by: `the_server_does_what_the_model_says`.

use crate::arena::Index;
use crate::client::{Clients, Kind};
use crate::pubsub::{PubSub, Published};
use crate::resp::Repeat;

impl PubSub {
    #[inline]
    pub(super) fn has_views(&self, kind: Kind, channel: Index) -> bool {
        self.topics(kind)[channel].value.viewed.is_some()
    }

    /// Publishes a message that no pattern matches, unless its channel has subscribers of its own.
    pub(super) fn publish_to_views(
        &mut self,
        clients: &mut Clients,
        channel: Index,
        message: &Repeat,
    ) -> Option<Published> {
        let topic = &mut self.pubsub_channels[channel].value;
        let viewed = topic.viewed.filter(|_| topic.subscribers.is_empty())?;
        let payload = message.payload();
        topic.count(1, payload.len());
        let mut published = match self.views.viewed[viewed].log {
            Some(log) => self.keep_in(clients, log, payload),
            None => self.keep(clients, Kind::Channel, message.channel(), [payload]),
        };
        published += self.send_to_views(clients, Kind::Channel, channel, payload);
        self.totals.count(1, payload.len(), published.deliveries);
        Some(published)
    }
}
