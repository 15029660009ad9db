//! New messages, for the readers who have caught up.

use super::{MirrorId, Readers};
use crate::client::{Clients, Kind};
use crate::pubsub::{Envelope, Form, Id, Payload, PubSub, Published, Reader, Stamp};
use crate::relay::fleet::views::views_of;
use crate::work::Work;

impl Readers {
    /// Takes the store's word that a channel's IDs have come as far as `head`. If that is news, the
    /// live readers have missed something, and catch up.
    pub fn learn_head(
        &mut self,
        pubsub: &PubSub,
        clients: &mut Clients,
        mirror: MirrorId,
        head: Id,
    ) {
        let seen = self.mirrors[mirror].head;
        if head <= seen {
            return;
        }
        self.mirrors[mirror].head = head;
        let views = views_of(pubsub, &self.mirrors[mirror].channel);
        for view in views.filter(|view| view.form != Form::Group) {
            for subscription in pubsub.subscribers_of(view) {
                let reader = Reader {
                    client: subscription.client,
                    topic: view.topic,
                };
                if !self.cursors.contains_key(&reader) {
                    self.open_cursor(clients, reader, view.form, mirror, seen);
                }
            }
        }
    }

    /// Delivers a message that the store has just kept under `id`, which there follows `previous`.
    /// With no payload, the store has left the ID unused.
    pub fn take_stored(
        &mut self,
        pubsub: &mut PubSub,
        clients: &mut Clients,
        mirror: MirrorId,
        previous: Id,
        id: Id,
        payload: Option<&[u8]>,
    ) -> Work {
        self.learn_head(pubsub, clients, mirror, previous);
        let known = &mut self.mirrors[mirror];
        if id.epoch == known.head.epoch && id <= known.head {
            return Work::STEP;
        }
        known.head = id;
        let mut work = Work::STEP;
        if let Some(payload) = payload {
            known.live_bytes += Envelope::most_bytes(&known.channel, payload) as u64;
            work += self.send_live(pubsub, clients, mirror, Some(id), payload);
        }
        // Those who are still catching up will come to it.
        if !self.mirrors[mirror].catching_up.is_empty() {
            self.copy(mirror, previous, id, payload, clients.now);
        }
        work
    }

    /// Sends a message to a channel's readers. One that was not kept has no `id`, and so is only for
    /// those of `__last__`.
    pub fn send_live(
        &mut self,
        pubsub: &mut PubSub,
        clients: &mut Clients,
        mirror: MirrorId,
        id: Option<Id>,
        payload: &[u8],
    ) -> Work {
        let topic = pubsub.topic(Kind::Channel, &self.mirrors[mirror].channel);
        let Some(viewed) = topic.and_then(|topic| topic.viewed) else {
            return Work::NONE;
        };
        let mut work = self.send_last_if_owed(pubsub, clients, mirror);
        let stamp = id.map(|id| Stamp::new(id.epoch, id.number));
        let mut payload = Payload::new(payload);
        let mut sent = Published::default();
        let mut next = pubsub.views.viewed[viewed].views.first();
        while let Some(view) = next {
            next = pubsub.views.nodes[view].next();
            let stamp: &[u8] = match (pubsub.views.nodes[view].form, &stamp) {
                (Form::Last, _) => &[],
                (Form::Since, Some(stamp)) => stamp,
                (Form::Since | Form::Group, _) => continue,
            };
            let has_cursor = |_: &Clients, reader| self.cursors.contains_key(&reader);
            sent += pubsub.send_to_readers(clients, view, stamp, &mut payload, has_cursor);
            pubsub.count_on_view(view, payload.len());
        }
        pubsub
            .totals
            .count_deliveries(sent.deliveries, payload.len());
        work += sent.work + payload.release(&mut clients.blocks);
        work
    }

    /// Ends the catch-ups of `__last__`, as a live message is about to follow. A message that has
    /// yet to come from the store is then not the last any more.
    fn send_last_if_owed(
        &mut self,
        pubsub: &mut PubSub,
        clients: &mut Clients,
        mirror: MirrorId,
    ) -> Work {
        let mut work = Work::NONE;
        for reader in Vec::from_iter(self.mirrors[mirror].catching_up.iter().copied()) {
            work += Work::SORTING;
            let cursor = self.cursors.get_mut(&reader).expect("it is catching up");
            if cursor.form == Form::Last {
                work += cursor.send_next(pubsub, clients, reader, &mut self.mirrors[mirror]);
                self.close_cursor(clients, reader);
            }
        }
        work
    }
}
