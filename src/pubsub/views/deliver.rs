//! A live message, for those who subscribed to its channel through a view.

use super::envelope::{Envelope, Payload};
use super::name::Form;
use crate::arena::Index;
use crate::client::{Clients, Kind};
use crate::pubsub::fast::frames::Audience;
use crate::pubsub::history::Reader;
use crate::pubsub::lists::Subscription;
use crate::pubsub::{PubSub, Published};
use crate::work::Work;

impl PubSub {
    /// Sends a message to each view of its channel. History has already numbered it.
    #[inline]
    pub(in crate::pubsub) fn send_to_views(
        &mut self,
        clients: &mut Clients,
        kind: Kind,
        channel: Index,
        payload: &[u8],
    ) -> Published {
        match self.topics(kind)[channel].value.viewed {
            Some(viewed) if self.history.delegate.is_none() => {
                self.send_to_each(clients, viewed, payload)
            }
            _ => Published::default(),
        }
    }

    fn send_to_each(&mut self, clients: &mut Clients, viewed: Index, payload: &[u8]) -> Published {
        let mut payload = Payload::new(payload);
        let mut sent = Published::default();
        let log = self.views.viewed[viewed].log;
        if let Some(log) = log {
            sent.work += self.send_last_if_owed(clients, log);
        }
        let mut next = self.views.viewed[viewed].views.first();
        while let Some(view) = next {
            next = self.views.nodes[view].next();
            let has_cursor = |clients: &Clients, reader| self.history.has_cursor(clients, reader);
            sent += match self.views.nodes[view].form {
                Form::Group => self.send_to_group(clients, view, &mut payload),
                Form::Last => self.send_to_readers(clients, view, &[], &mut payload, has_cursor),
                Form::Since => {
                    let stamp = self.history.newest_stamp(log.expect("its view holds it"));
                    self.send_to_readers(clients, view, &stamp, &mut payload, has_cursor)
                }
            };
            self.count_on_view(view, payload.len());
        }
        sent.work += payload.release(&mut clients.blocks);
        sent
    }

    /// Counts a message in the statistics of a view's topic.
    pub fn count_on_view(&mut self, view: Index, payload_bytes: usize) {
        let topic = self.views.nodes[view].topic;
        self.pubsub_channels[topic].value.count(1, payload_bytes);
    }

    /// Queues a message for the subscribers of a view of history, with `stamp` in front of it.
    pub fn send_to_readers(
        &self,
        clients: &mut Clients,
        view: Index,
        stamp: &[u8],
        payload: &mut Payload,
        has_cursor: impl Fn(&Clients, Reader) -> bool,
    ) -> Published {
        let entry = &self.pubsub_channels[self.views.nodes[view].topic];
        let audience = Audience::of(&entry.value, &self.subscriptions);
        let mut envelope = Envelope::new(entry.key(), stamp, audience, payload);
        let mut deliveries = 0;
        for &Subscription { client, topic, .. } in self.subscribers(&entry.value) {
            // One that is still catching up finds the message in the log when it gets there.
            let is_reached = if has_cursor(clients, Reader { client, topic }) {
                clients.receiving(client).is_some()
            } else {
                envelope.send(clients, client, payload)
            };
            deliveries += usize::from(is_reached);
        }
        envelope.release(&mut clients.blocks);
        let work = Work::STEP * entry.value.subscribers.len();
        Published { deliveries, work }
    }
}
