//! A reader's place in a log.
//!
//! A subscription has a cursor only while it is owed kept messages, and gets no live ones until
//! then. The cursor is closed at the log's end, in the same step as its last message is queued. So
//! nothing is missed or repeated at the join.

use super::History;
use super::store::OfLog;
use crate::adlist::{Linked, Links};
use crate::arena::Index;
use crate::client::{ClientId, Clients, OfClient};
use crate::pubsub::views::Form;

/// A subscription to a view of a history.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reader {
    pub client: ClientId,
    /// The view's entry in `pubsub_channels`.
    pub topic: Index,
}

pub struct Cursor {
    pub reader: Reader,
    pub form: Form,
    pub log: Index,
    /// The position of the message that it is owed next.
    pub position: u64,
    /// The log's end when it subscribed. PUBLISH has counted the deliveries from there on.
    pub live_from: u64,
    /// The log's end when it was last sent a portion.
    pub last_end: u64,
    of_log: Links,
    of_client: Links,
}

impl Linked<OfLog> for Cursor {
    fn links(&self) -> &Links {
        &self.of_log
    }

    fn links_mut(&mut self) -> &mut Links {
        &mut self.of_log
    }
}

impl Linked<OfClient> for Cursor {
    fn links(&self) -> &Links {
        &self.of_client
    }

    fn links_mut(&mut self) -> &mut Links {
        &mut self.of_client
    }
}

impl Cursor {
    pub fn new(reader: Reader, form: Form, log: Index) -> Self {
        Self {
            reader,
            form,
            log,
            position: 0,
            live_from: 0,
            last_end: 0,
            of_log: Links::default(),
            of_client: Links::default(),
        }
    }

    pub fn next_in_log(&self) -> Option<Index> {
        self.of_log.next()
    }
}

impl History {
    pub(super) fn open_cursor(&mut self, clients: &mut Clients, cursor: Cursor) {
        let reader = cursor.reader;
        let log = self.store.log_mut(cursor.log);
        let cursor = self.cursors.insert(cursor);
        self.by_reader.insert(reader, cursor);
        log.cursors.add_node_tail(&mut self.cursors, cursor);
        let client = &mut clients[reader.client];
        client.cursors.add_node_tail(&mut self.cursors, cursor);
    }

    /// Closes a reader's cursor, if it has one.
    pub(in crate::pubsub) fn close_cursor(&mut self, clients: &mut Clients, reader: Reader) {
        let Some(cursor) = self.by_reader.remove(&reader) else {
            return;
        };
        let log = self.store.log_mut(self.cursors[cursor].log);
        log.cursors.unlink_node(&mut self.cursors, cursor);
        let client = &mut clients[reader.client];
        client.cursors.unlink_node(&mut self.cursors, cursor);
        self.cursors.remove(cursor);
    }

    #[inline]
    pub(in crate::pubsub) fn has_cursor(&self, clients: &Clients, reader: Reader) -> bool {
        !clients[reader.client].cursors.is_empty() && self.by_reader.contains_key(&reader)
    }

    /// Moves a cursor past the messages that were dropped before it came to them.
    pub(super) fn skip_what_is_gone(&mut self, cursor: Index) {
        let cursor = &mut self.cursors[cursor];
        let log = self.store.log(cursor.log);
        let oldest = log.start().max(log.epoch_start);
        self.totals.missed += oldest.saturating_sub(cursor.position);
        cursor.position = cursor.position.max(oldest);
    }

    /// Whether a cursor is owed nothing more. That of `__last__` is owed one message at the most.
    pub(super) fn is_at_end(&self, cursor: Index) -> bool {
        let cursor = &self.cursors[cursor];
        match cursor.form {
            Form::Since => cursor.position >= self.store.log(cursor.log).end,
            _ => cursor.position >= cursor.live_from,
        }
    }

    /// Panics unless the store is sound, and each cursor is in the lists of its log and its client.
    #[cfg(test)]
    pub fn check_invariants(&self, clients: &Clients) {
        self.store.check_invariants();
        for (index, cursor) in self.cursors.iter() {
            assert_eq!(self.by_reader[&cursor.reader], index);
            assert!(!self.is_at_end(index));
            assert!(self.store.log(cursor.log).is_held);
            let own = &clients[cursor.reader.client].cursors;
            own.check_invariants(&self.cursors);
            assert!(own.iter(&self.cursors).any(|it| std::ptr::eq(it, cursor)));
        }
        let logs = self.store.logs.iter();
        let listed: usize = logs.map(|entry| entry.value.cursors.len()).sum();
        assert_eq!([listed, self.by_reader.len()], [self.cursors.len(); 2]);
    }
}
