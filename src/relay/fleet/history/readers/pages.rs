//! Readers whose next message has no copy here, and the pages that are read for them.

use std::rc::Rc;

use super::{MirrorId, Readers};
use crate::client::{ClientId, Clients};
use crate::pubsub::{Id, Reader};
use crate::time::Nanos;

/// What the store is to be asked for.
pub struct Wanted {
    pub channel: Rc<[u8]>,
    pub after: Id,
    pub through: Id,
}

/// All that the store has after one ID, up to and including another.
pub struct Page<'a> {
    pub after: Id,
    pub through: Id,
    pub messages: Vec<(Id, &'a [u8])>,
}

impl Readers {
    pub(super) fn wait_for_page(&mut self, reader: Reader) {
        let cursor = self.cursors.get_mut(&reader).expect("it is catching up");
        if std::mem::replace(&mut cursor.is_waiting, true) {
            return;
        }
        let mirror = &mut self.mirrors[cursor.mirror];
        mirror.waiting.push_back(reader);
        if !std::mem::replace(&mut mirror.is_reading, true) {
            self.to_read.push_back(cursor.mirror);
        }
    }

    pub fn clients_waiting_in(&self, mirror: MirrorId) -> impl Iterator<Item = ClientId> {
        let readers = self.mirrors[mirror].catching_up.iter();
        let waiting = readers.filter(|reader| self.cursors[reader].is_waiting);
        waiting.map(|reader| reader.client)
    }

    pub fn wants_pages(&self) -> bool {
        !self.to_read.is_empty()
    }

    /// The next page to ask the store for. [`Self::end_reading`] must follow, whatever it answers.
    pub fn next_wanted(&mut self, clients: &mut Clients) -> Option<Wanted> {
        while let Some(mirror) = self.to_read.pop_front() {
            if self.mirrors.contains(mirror)
                && let Some(after) = self.wake_readers(clients, mirror)
            {
                let mirror = &self.mirrors[mirror];
                return Some(Wanted {
                    channel: mirror.channel.clone(),
                    after,
                    through: mirror.head,
                });
            }
        }
        None
    }

    pub fn add_page(&mut self, mirror: MirrorId, page: &Page, now: Nanos) {
        let mut previous = page.after;
        for &(id, payload) in &page.messages {
            self.copy(mirror, previous, id, Some(payload), now);
            previous = id;
        }
        self.copy(mirror, previous, page.through, None, now);
        self.mirrors[mirror].join_up(page.after, page.through);
    }

    /// Lets a channel's readers go on. Those who still lack their next message will ask again.
    pub fn end_reading(&mut self, clients: &mut Clients, mirror: MirrorId) {
        if self.wake_readers(clients, mirror).is_some() {
            self.to_read.push_back(mirror);
        }
    }

    /// Wakes the waiting readers who can go on. Returns the place of the first who cannot.
    fn wake_readers(&mut self, clients: &mut Clients, id: MirrorId) -> Option<Id> {
        let mirror = &mut self.mirrors[id];
        let mut first = None;
        for reader in std::mem::take(&mut mirror.waiting) {
            let cursor = self.cursors.get_mut(&reader);
            let Some(cursor) = cursor.filter(|it| it.mirror == id && it.is_waiting) else {
                continue;
            };
            if cursor.seen < mirror.head && mirror.next_after(cursor.seen).is_none() {
                first.get_or_insert(cursor.seen);
                mirror.waiting.push_back(reader);
            } else {
                cursor.is_waiting = false;
                clients.ask_for_portion(reader.client);
            }
        }
        mirror.is_reading = first.is_some();
        first
    }
}
