//! Sending a reader what it missed, a [`Portion`] at a time.
//!
//! A cursor is closed when it comes to the mirror's head, from which the live messages go on.

use super::mirror::Mirror;
use super::{Cursor, MirrorId, Readers};
use crate::client::{ClientId, Clients, Kind};
use crate::pubsub::{
    Envelope, Form, Id, NOW, Payload, Portion, PubSub, Reader, Seen, Stamp, would_cut,
};
use crate::work::Work;

impl Readers {
    /// Gives a new reader a cursor, if the `argument` in its name asks for messages that the store
    /// may have.
    pub fn join(
        &mut self,
        clients: &mut Clients,
        reader: Reader,
        form: Form,
        argument: &[u8],
        mirror: MirrorId,
    ) {
        let head = self.mirrors[mirror].head;
        // A store's epochs rise. So a higher one is another server's, or the store has lost it.
        let seen = Seen::parse(argument).and_then(|seen| seen.id());
        let seen = seen.filter(|seen| seen.epoch <= head.epoch);
        let wanted = match form {
            Form::Last => head.before(),
            _ if argument == NOW => head,
            _ => seen.unwrap_or_default(),
        };
        let seen = wanted.max(self.mirrors[mirror].start);
        if seen < head {
            self.open_cursor(clients, reader, form, mirror, seen);
        }
    }

    pub(super) fn open_cursor(
        &mut self,
        clients: &mut Clients,
        reader: Reader,
        form: Form,
        mirror: MirrorId,
        seen: Id,
    ) {
        self.cursors_opened += 1;
        let cursor = Cursor {
            number: self.cursors_opened,
            form,
            mirror,
            seen,
            live_bytes: self.mirrors[mirror].live_bytes,
            is_waiting: false,
        };
        self.by_client
            .insert((reader.client, cursor.number), reader);
        self.cursors.insert(reader, cursor);
        self.mirrors[mirror].catching_up.insert(reader);
        clients.begin_catch_up(reader.client);
    }

    /// Closes a reader's cursor, if it has one.
    pub fn close_cursor(&mut self, clients: &mut Clients, reader: Reader) {
        if let Some(cursor) = self.cursors.remove(&reader) {
            self.by_client.remove(&(reader.client, cursor.number));
            self.mirrors[cursor.mirror].catching_up.remove(&reader);
            clients.end_catch_up(reader.client);
        }
    }

    /// Queues a client's next portion, from its oldest cursor on. Returns the work.
    pub fn send_portion(
        &mut self,
        pubsub: &mut PubSub,
        clients: &mut Clients,
        id: ClientId,
    ) -> Work {
        let mut portion = Portion::new(clients, id);
        while portion.goes_on(clients)
            && let Some((_, &reader)) = self.by_client.range((id, 0)..=(id, u64::MAX)).next()
        {
            if self.advance(pubsub, clients, reader, &mut portion) {
                self.close_cursor(clients, reader);
                portion.work += Work::SUBSCRIPTION;
            } else if self.cursors[&reader].is_waiting {
                // The page will ask for its next portion.
                return portion.work;
            } else {
                break;
            }
        }
        portion.finish(clients)
    }

    /// Sends what a reader is owed, as far as the portion and the copies go. Returns whether that
    /// was all.
    fn advance(
        &mut self,
        pubsub: &mut PubSub,
        clients: &mut Clients,
        reader: Reader,
        portion: &mut Portion,
    ) -> bool {
        let cursor = self.cursors.get_mut(&reader).expect("it is catching up");
        let mirror = &mut self.mirrors[cursor.mirror];
        // The portion is on top of what was published since the last, so the reader gains.
        let extra =
            mirror.live_bytes - std::mem::replace(&mut cursor.live_bytes, mirror.live_bytes);
        if !portion.is_crowded {
            portion.widen(clients, extra as usize);
        }

        while cursor.seen < mirror.head {
            let Some((_, copy)) = mirror.next_after(cursor.seen) else {
                self.wait_for_page(reader);
                return false;
            };
            let payload = copy.payload.as_deref().unwrap_or_default();
            if !portion.has_room(
                clients,
                Envelope::most_bytes(name_of(pubsub, reader), payload),
            ) {
                return false;
            }
            portion.work += cursor.send_next(pubsub, clients, reader, mirror);
        }
        true
    }
}

impl Cursor {
    /// Sends its reader the next message, if there is a copy of it, and moves on.
    pub(super) fn send_next(
        &mut self,
        pubsub: &mut PubSub,
        clients: &mut Clients,
        reader: Reader,
        mirror: &mut Mirror,
    ) -> Work {
        let Some((id, copy)) = mirror.next_after(self.seen) else {
            return Work::STEP;
        };
        let seen = std::mem::replace(&mut self.seen, id);
        if seen.epoch == id.epoch {
            pubsub.history.totals.missed += id.number - seen.number - 1;
        }
        let name = name_of(pubsub, reader);
        let fits =
            |bytes: &&[u8]| !would_cut(clients, reader.client, Envelope::most_bytes(name, bytes));
        let Some(bytes) = copy.payload.as_deref().filter(fits) else {
            pubsub.history.totals.missed += 1;
            return Work::STEP;
        };

        let mut payload = Payload::borrowing(bytes, &copy.lent, &mut clients.blocks);
        let stamp = Stamp::new(id.epoch, id.number);
        let mut envelope = Envelope::new(name, self.form.shown(&stamp), None, &payload);
        let is_sent = envelope.send(clients, reader.client, &mut payload);
        envelope.release(&mut clients.blocks);
        if is_sent {
            pubsub.history.totals.replayed += 1;
            pubsub.totals.count_deliveries(1, bytes.len());
        }
        payload.lend(&mut copy.lent, &mut clients.blocks);
        Work::SORTING + payload.release(&mut clients.blocks)
    }
}

/// The name that a reader has subscribed to.
fn name_of(pubsub: &PubSub, reader: Reader) -> &[u8] {
    pubsub.topics(Kind::Channel)[reader.topic].key()
}
