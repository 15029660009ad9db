//! A live message, for those who subscribed to its channel through a view.

use super::envelope::{Envelope, Payload};
use super::name::Form;
use crate::arena::Index;
use crate::client::{Clients, Kind};
use crate::pubsub::fast::frames::Audience;
use crate::pubsub::history::{Id, Reader, Stamp};
use crate::pubsub::lists::Subscription;
use crate::pubsub::{PubSub, Published};
use crate::work::Work;

/// Which views a message is for. A store sends each that it keeps three times: as it was published,
/// with its ID, and to one server of each group.
#[derive(Clone, Copy)]
enum Origin {
    /// There is no store, and all views get it.
    Here,
    Stored(Id),
    /// It has no ID and no place in a group, but is the channel's last message.
    Unkept,
}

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
        let Some(viewed) = self.topics(kind)[channel].value.viewed else {
            return Published::default();
        };
        let origin = match &self.history.remote {
            None => Origin::Here,
            Some(remote) if remote.tally.is_unkept => Origin::Unkept,
            Some(_) => return Published::default(),
        };
        self.send_to_each(clients, viewed, origin, payload)
    }

    /// Sends the readers of a channel a message that a store has numbered. Returns the work.
    pub(in crate::pubsub) fn send_stored(
        &mut self,
        clients: &mut Clients,
        channel: Index,
        id: Id,
        payload: &[u8],
    ) -> Work {
        let Some(viewed) = self.pubsub_channels[channel].value.viewed else {
            return Work::STEP;
        };
        let sent = self.send_to_each(clients, viewed, Origin::Stored(id), payload);
        self.totals.count_deliveries(sent.deliveries, payload.len());
        sent.work
    }

    fn send_to_each(
        &mut self,
        clients: &mut Clients,
        viewed: Index,
        origin: Origin,
        payload: &[u8],
    ) -> Published {
        let mut payload = Payload::new(payload);
        let mut sent = Published::default();
        let log = self.views.viewed[viewed].log;
        if let Some(log) = log {
            sent.work += self.send_last_if_owed(clients, log);
        }
        let mut next = self.views.viewed[viewed].views.first();
        while let Some(view) = next {
            next = self.views.nodes[view].next();
            sent += match (self.views.nodes[view].form, origin) {
                (Form::Group, Origin::Here) => self.send_to_group(clients, view, &mut payload),
                (Form::Last, _) => self.send_to_readers(clients, view, &[], &mut payload),
                (Form::Since, Origin::Here) => {
                    let stamp = self.history.newest_stamp(log.expect("its view holds it"));
                    self.send_to_readers(clients, view, &stamp, &mut payload)
                }
                (Form::Since, Origin::Stored(id)) => {
                    let stamp = Stamp::new(id.epoch, id.number);
                    self.send_to_readers(clients, view, &stamp, &mut payload)
                }
                (Form::Group | Form::Since, _) => continue,
            };
            let view = &self.views.nodes[view];
            let topic = &mut self.pubsub_channels[view.topic].value;
            topic.count(1, payload.len());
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
