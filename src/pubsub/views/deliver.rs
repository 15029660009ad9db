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
            Some(viewed) => self.send_to_each(clients, viewed, payload),
            None => Published::default(),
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
            sent += match self.views.nodes[view].form {
                Form::Group => self.send_to_group(clients, view, &mut payload),
                Form::Last => self.send_to_readers(clients, view, &[], &mut payload),
                Form::Since => {
                    let stamp = self.history.newest_stamp(log.expect("its view holds it"));
                    self.send_to_readers(clients, view, &stamp, &mut payload)
                }
            };
            let view = &self.views.nodes[view];
            let topic = &mut self.pubsub_channels[view.topic].value;
            topic.count(1, payload.len());
            next = view.next();
        }
        sent.work += payload.release(&mut clients.blocks);
        sent
    }

    fn send_to_readers(
        &self,
        clients: &mut Clients,
        view: Index,
        stamp: &[u8],
        payload: &mut Payload,
    ) -> Published {
        let entry = &self.pubsub_channels[self.views.nodes[view].topic];
        let audience = Audience::of(&entry.value, &self.subscriptions);
        let mut envelope = Envelope::new(entry.key(), stamp, audience, payload);
        let mut deliveries = 0;
        for &Subscription { client, topic, .. } in self.subscribers(&entry.value) {
            // One that is still catching up finds the message in the log when it gets there.
            let is_reached = if self.history.has_cursor(clients, Reader { client, topic }) {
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
