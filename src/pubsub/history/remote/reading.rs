//! Catching up with a store.
//!
//! A cursor is the last ID that its reader has been sent. It is closed when that is the mirror's
//! head, from which the live messages go on. A live reader gets a cursor again if the head leaps.

use crate::arena::Index;
use crate::client::{ClientId, Clients};
use crate::pubsub::PubSub;
use crate::pubsub::history::cursor::{Cursor, Reader};
use crate::pubsub::history::id::{Id, NOW, Seen, Stamp};
use crate::pubsub::history::portion::{Portion, would_cut};
use crate::pubsub::views::{Envelope, Form, Payload, ViewName};
use crate::work::Work;

/// What the store is to be asked for.
pub struct Wanted {
    pub log: Index,
    pub after: Id,
    pub through: Id,
}

/// All that the store has after one ID, up to and including another.
pub struct Page<'a> {
    pub after: Id,
    pub through: Id,
    pub messages: Vec<(Id, &'a [u8])>,
}

impl PubSub {
    /// Gives a new subscription a cursor, if its name asks for messages that the store may have.
    pub(in crate::pubsub::history) fn begin_remote_catch_up(
        &mut self,
        clients: &mut Clients,
        reader: Reader,
        log: Index,
        name: ViewName,
    ) {
        let mirror = self.history.remote().mirror(log);
        // A store's epochs rise. So a higher one is another server's, or the store has lost it.
        let seen = Seen::parse(name.argument).and_then(|seen| seen.id());
        let seen = seen.filter(|seen| seen.epoch <= mirror.head.epoch);
        let wanted = match name.form {
            Form::Last => mirror.head.before(),
            _ if name.argument == NOW => mirror.head,
            _ => seen.unwrap_or_default(),
        };
        let seen = wanted.max(mirror.start);
        self.open_remote_cursor(clients, reader, name.form, log, seen);
    }

    fn open_remote_cursor(
        &mut self,
        clients: &mut Clients,
        reader: Reader,
        form: Form,
        log: Index,
        seen: Id,
    ) {
        let mirror = self.history.remote().mirror(log);
        if seen < mirror.head {
            let mut cursor = Cursor::new(reader, form, log);
            cursor.seen = seen;
            cursor.last_end = mirror.live_bytes;
            self.history.open_cursor(clients, cursor);
            clients.ask_for_portion(reader.client);
        }
    }

    /// Sends what a cursor is owed, as far as the portion and the copies go. Returns whether that
    /// was all.
    pub(in crate::pubsub::history) fn advance_remote(
        &mut self,
        clients: &mut Clients,
        cursor: Index,
        portion: &mut Portion,
    ) -> bool {
        let history = &mut self.history;
        let place = &mut history.cursors[cursor];
        let remote = history.remote.as_mut().expect("a store keeps the messages");
        let mirror = remote.mirror(place.log);
        // The portion is on top of what was published since the last, so the reader gains.
        let extra = mirror.live_bytes - std::mem::replace(&mut place.last_end, mirror.live_bytes);
        if !portion.is_crowded {
            portion.widen(clients, extra as usize);
        }
        let head = mirror.head;

        while self.history.cursors[cursor].seen < head {
            let Some(bytes) = self.next_copy_bytes(cursor) else {
                self.wait_for_page(cursor);
                return false;
            };
            if !portion.has_room(clients, bytes) {
                return false;
            }
            portion.work += self.send_copy(clients, cursor);
        }
        true
    }

    /// At least what a cursor's next message adds to a backlog, if there is a copy of it.
    fn next_copy_bytes(&mut self, cursor: Index) -> Option<usize> {
        let Cursor {
            reader, log, seen, ..
        } = self.history.cursors[cursor];
        let (_, copy) = self.history.remote().mirror(log).next_after(seen)?;
        let name = self.pubsub_channels[reader.topic].key();
        let payload = copy.payload.as_deref().unwrap_or_default();
        Some(Envelope::most_bytes(name, payload))
    }

    /// Sends a cursor its next message, if there is a copy of it, and moves it on.
    pub(in crate::pubsub::history) fn send_copy(
        &mut self,
        clients: &mut Clients,
        cursor: Index,
    ) -> Work {
        let history = &mut self.history;
        let place = &mut history.cursors[cursor];
        let remote = history.remote.as_mut().expect("a store keeps the messages");
        let Some((id, copy)) = remote.mirror(place.log).next_after(place.seen) else {
            return Work::STEP;
        };
        let seen = std::mem::replace(&mut place.seen, id);
        if seen.epoch == id.epoch {
            history.totals.missed += id.number - seen.number - 1;
        }
        let Reader { client, topic } = place.reader;
        let name = self.pubsub_channels[topic].key();
        let fits = |bytes: &&[u8]| !would_cut(clients, client, Envelope::most_bytes(name, bytes));
        let Some(bytes) = copy.payload.as_deref().filter(fits) else {
            history.totals.missed += 1;
            return Work::STEP;
        };

        let mut payload = Payload::borrowing(bytes, &copy.lent, &mut clients.blocks);
        let stamp = Stamp::new(id.epoch, id.number);
        let stamp = if place.form == Form::Since {
            &*stamp
        } else {
            &[]
        };
        let mut envelope = Envelope::new(name, stamp, None, &payload);
        if envelope.send(clients, client, &mut payload) {
            history.totals.replayed += 1;
            self.totals.count_deliveries(1, bytes.len());
        }
        envelope.release(&mut clients.blocks);
        payload.lend(&mut copy.lent, &mut clients.blocks);
        Work::SORTING + payload.release(&mut clients.blocks)
    }

    fn wait_for_page(&mut self, cursor: Index) {
        let place = &mut self.history.cursors[cursor];
        if std::mem::replace(&mut place.is_waiting, true) {
            return;
        }
        let Cursor { reader, log, .. } = *place;
        let remote = self.history.remote();
        let mirror = remote.mirror(log);
        mirror.waiting.push_back(reader);
        if !std::mem::replace(&mut mirror.is_reading, true) {
            remote.to_read.push_back(log);
        }
    }

    /// Whether a client's next portion has to wait for the store.
    pub fn waits_for_page(&self, clients: &Clients, id: ClientId) -> bool {
        let first = clients[id].cursors.first();
        first.is_some_and(|cursor| self.history.cursors[cursor].is_waiting)
    }

    pub fn clients_waiting_in(&self, log: Index) -> impl Iterator<Item = ClientId> {
        let cursors = self
            .history
            .store
            .log(log)
            .cursors
            .iter(&self.history.cursors);
        cursors
            .filter(|it| it.is_waiting)
            .map(|it| it.reader.client)
    }

    /// The next page to ask the store for. [`Self::end_reading`] must follow, whatever it answers.
    pub fn next_wanted(&mut self, clients: &mut Clients) -> Option<Wanted> {
        while let Some(log) = self.history.remote().to_read.pop_front() {
            if self.history.remote().mirrors.contains_key(&log)
                && let Some(after) = self.wake_readers(clients, log)
            {
                let through = self.history.remote().mirror(log).head;
                return Some(Wanted {
                    log,
                    after,
                    through,
                });
            }
        }
        None
    }

    pub fn add_page(&mut self, clients: &Clients, log: Index, page: &Page) {
        let remote = self.history.remote();
        let mut previous = page.after;
        for &(id, payload) in &page.messages {
            remote.copy(log, previous, id, Some(payload), clients.now);
            previous = id;
        }
        remote.copy(log, previous, page.through, None, clients.now);
        remote.mirror(log).join_up(page.after, page.through);
    }

    /// Lets the readers of a log go on. Those who still lack their next message will ask again.
    pub fn end_reading(&mut self, clients: &mut Clients, log: Index) {
        if self.wake_readers(clients, log).is_some() {
            self.history.remote().to_read.push_back(log);
        }
    }

    /// Wakes the waiting readers who can go on. Returns the place of the first who cannot.
    fn wake_readers(&mut self, clients: &mut Clients, log: Index) -> Option<Id> {
        let history = &mut self.history;
        let remote = history.remote.as_mut().expect("a store keeps the messages");
        let mirror = remote.mirror(log);
        let mut first = None;
        for reader in std::mem::take(&mut mirror.waiting) {
            let cursor = history.by_reader.get(&reader);
            let place = cursor.map(|&cursor| &mut history.cursors[cursor]);
            let Some(place) = place.filter(|place| place.log == log && place.is_waiting) else {
                continue;
            };
            if place.seen < mirror.head && mirror.next_after(place.seen).is_none() {
                first.get_or_insert(place.seen);
                mirror.waiting.push_back(reader);
            } else {
                place.is_waiting = false;
                clients.ask_for_portion(reader.client);
            }
        }
        mirror.is_reading = first.is_some();
        first
    }

    /// Takes the store's word that a channel's IDs have come as far as `head`. If that is news, the
    /// live readers have missed something, and catch up.
    pub fn learn_head(&mut self, clients: &mut Clients, log: Index, head: Id) {
        let mirror = self.history.remote().mirror(log);
        if head <= mirror.head {
            return;
        }
        let seen = std::mem::replace(&mut mirror.head, head);
        for (reader, form) in self.readers_of(self.history.store.logs[log].key()) {
            if !self.history.has_cursor(clients, reader) {
                self.open_remote_cursor(clients, reader, form, log, seen);
            }
        }
    }

    /// Delivers a message that the store has just kept under `id`, which there follows `previous`.
    /// With no payload, the store has left the ID unused.
    pub fn take_stored(
        &mut self,
        clients: &mut Clients,
        log: Index,
        previous: Id,
        id: Id,
        payload: Option<&[u8]>,
    ) -> Work {
        self.learn_head(clients, log, previous);
        let remote = self.history.remote();
        let head = remote.mirror(log).head;
        if id.epoch == head.epoch && id <= head {
            return Work::STEP;
        }
        remote.mirror(log).head = id;
        let work = payload.map_or(Work::STEP, |it| self.send_live(clients, log, id, it));
        // Those who are still catching up will come to it.
        if !self.history.store.log(log).cursors.is_empty() {
            let remote = self.history.remote();
            remote.copy(log, previous, id, payload, clients.now);
        }
        work
    }

    fn send_live(&mut self, clients: &mut Clients, log: Index, id: Id, payload: &[u8]) -> Work {
        let channel = self.history.store.logs[log].key();
        let bytes = Envelope::most_bytes(channel, payload);
        let channel = self.pubsub_channels.find(channel);
        self.history.remote().mirror(log).live_bytes += bytes as u64;
        channel.map_or(Work::STEP, |channel| {
            self.send_stored(clients, channel, id, payload)
        })
    }
}
