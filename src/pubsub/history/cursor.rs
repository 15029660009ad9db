//! A reader's place in a log.
//!
//! A subscription has a cursor only while it is owed kept messages, and gets no live ones until
//! then. The cursor is closed at the log's end, in the same step as its last message is queued. So
//! nothing is missed or repeated at the join.

use super::History;
use super::store::OfLog;
use crate::adlist::{Linked, Links};
use crate::arena::{Arena, Index};
use crate::client::{Clients, OfClient};
use crate::pubsub::lists::Subscription;
use crate::pubsub::views::Form;

pub struct Cursor {
    pub subscription: Index,
    pub form: Form,
    pub log: Index,
    /// The position of the message that it is owed next.
    pub position: u64,
    /// The log's end when it subscribed. PUBLISH has counted the deliveries from there on.
    pub live_from: u64,
    /// The log's end when it was last sent a portion.
    pub last_end: u64,
    pub of_log: Links,
    pub of_client: Links,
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
    pub fn next_in_log(&self) -> Option<Index> {
        self.of_log.next()
    }
}

impl History {
    pub(super) fn open_cursor(
        &mut self,
        clients: &mut Clients,
        subscriptions: &mut Arena<Subscription>,
        cursor: Cursor,
    ) {
        let subscription = &mut subscriptions[cursor.subscription];
        let log = self.store.log_mut(cursor.log);
        let cursor = self.cursors.insert(cursor);
        subscription.cursor = Some(cursor);
        log.cursors.add_node_tail(&mut self.cursors, cursor);
        let client = &mut clients[subscription.client];
        client.cursors.add_node_tail(&mut self.cursors, cursor);
    }

    pub(in crate::pubsub) fn close_cursor(
        &mut self,
        clients: &mut Clients,
        subscriptions: &mut Arena<Subscription>,
        cursor: Index,
    ) {
        let subscription = &mut subscriptions[self.cursors[cursor].subscription];
        subscription.cursor = None;
        let log = self.store.log_mut(self.cursors[cursor].log);
        log.cursors.unlink_node(&mut self.cursors, cursor);
        let client = &mut clients[subscription.client];
        client.cursors.unlink_node(&mut self.cursors, cursor);
        self.cursors.remove(cursor);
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
    pub fn check_invariants(&self, clients: &Clients, subscriptions: &Arena<Subscription>) {
        self.store.check_invariants();
        for (index, cursor) in self.cursors.iter() {
            let subscription = &subscriptions[cursor.subscription];
            assert_eq!(subscription.cursor, Some(index));
            assert!(!self.is_at_end(index) && self.store.log(cursor.log).is_held);
            let own = &clients[subscription.client].cursors;
            own.check_invariants(&self.cursors);
            assert!(own.iter(&self.cursors).any(|it| std::ptr::eq(it, cursor)));
        }
        let logs = self.store.logs.iter();
        let listed: usize = logs.map(|entry| entry.value.cursors.len()).sum();
        assert_eq!(listed, self.cursors.len());
    }
}
