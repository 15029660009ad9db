//! Sending a reader what it missed, a [portion](super::portion) at a time.

use super::cursor::{Cursor, Reader};
use super::id::{NOW, Seen};
use super::portion::{MOST_WORK, Portion, most_backlog, would_cut};
use crate::arena::Index;
use crate::client::{ClientId, Clients};
use crate::pubsub::PubSub;
use crate::pubsub::fast::frames::Audience;
use crate::pubsub::views::{Envelope, Form, Payload, ViewName};
use crate::work::Work;

impl PubSub {
    /// Gives a new subscription a cursor, if its name asks for messages that `log` has.
    pub(in crate::pubsub) fn begin_catch_up(
        &mut self,
        clients: &mut Clients,
        reader: Reader,
        log: Index,
        name: ViewName,
    ) {
        let history = &mut self.history;
        history.update(log, &mut Work::default());
        let first_valid = history.store.first_valid(log, clients.now);
        let kept = history.store.log(log);
        let seen = Seen::parse(name.argument).unwrap_or_default();
        let wanted = match name.form {
            Form::Last => kept.end.saturating_sub(1),
            _ if name.argument == NOW => kept.end,
            _ if seen.epoch == kept.epoch.text() => kept.epoch_start.saturating_add(seen.number),
            _ => 0,
        };
        let mut cursor = Cursor::new(reader, name.form, log);
        cursor.position = wanted.max(first_valid);
        cursor.live_from = kept.end;
        cursor.last_end = kept.end;
        if cursor.position < kept.end {
            history.open_cursor(clients, cursor);
            clients.ask_for_portion(reader.client);
        }
    }

    /// Queues a reader's next portion, from its oldest subscription on. Returns the work.
    pub fn send_portion(&mut self, clients: &mut Clients, id: ClientId) -> Work {
        let mut portion = Portion::new(clients, id);
        while portion.goes_on(clients)
            && let Some(cursor) = clients[id].cursors.first()
        {
            if !self.advance(clients, cursor, &mut portion) {
                return portion.finish(clients);
            }
            self.end_catch_up(clients, cursor);
            portion.work += Work::SUBSCRIPTION;
        }
        self.continue_scans(clients, &mut portion);
        portion.finish(clients)
    }

    /// Sends what a cursor is owed, as far as the portion goes. Returns whether that was all.
    fn advance(&mut self, clients: &mut Clients, cursor: Index, portion: &mut Portion) -> bool {
        let history = &mut self.history;
        history.update(history.cursors[cursor].log, &mut portion.work);
        history.skip_what_is_gone(cursor);
        // The portion is on top of what was published since the last, so the reader gains.
        let place = &mut history.cursors[cursor];
        let end = history.store.log(place.log).end;
        let mut extra = end - std::mem::replace(&mut place.last_end, end);
        if portion.is_crowded {
            extra = 0;
        }

        while !self.history.is_at_end(cursor) {
            let bytes = self.next_message_bytes(cursor);
            if extra > 0 {
                extra -= 1;
                portion.widen(clients, bytes);
            }
            if !portion.has_room(clients, bytes) {
                return false;
            }
            portion.work += self.send_next(clients, cursor);
        }
        true
    }

    /// Lets a reader go on with the live messages.
    pub(super) fn end_catch_up(&mut self, clients: &mut Clients, cursor: Index) {
        let reader = self.history.cursors[cursor].reader;
        #[cfg(test)]
        {
            let name = self.pubsub_channels[reader.topic].key();
            let history = &mut self.history;
            let log = history.store.log(history.cursors[cursor].log);
            history
                .journal
                .note(clients, reader.client, name, log, None);
        }
        self.history.close_cursor(clients, reader);
    }

    /// Ends the catch-ups of `__last__` in a log, as a live message is about to follow.
    pub(in crate::pubsub) fn send_last_if_owed(
        &mut self,
        clients: &mut Clients,
        log: Index,
    ) -> Work {
        let mut work = Work::NONE;
        let mut next = self.history.store.log(log).cursors.first();
        while let Some(cursor) = next {
            next = self.history.cursors[cursor].next_in_log();
            work += Work::STEP;
            if self.history.cursors[cursor].form != Form::Last {
                continue;
            }
            self.history.skip_what_is_gone(cursor);
            if !self.history.is_at_end(cursor) {
                work += self.send_next(clients, cursor);
            }
            self.end_catch_up(clients, cursor);
        }
        work
    }

    /// Sends a log's oldest message to the readers who are owed it next, if they have room.
    ///
    /// A full log drops a message for each that is published. So a reader at its far end is sent
    /// as much as any live subscriber, and misses nothing unless it is too slow for that.
    pub(super) fn send_before_dropping(
        &mut self,
        clients: &mut Clients,
        log: Index,
        work: &mut Work,
    ) {
        let kept = self.history.store.log(log);
        let position = kept.start();
        if *work >= MOST_WORK || kept.get(position).is_none() {
            return;
        }
        *work += Work::STEP * kept.cursors.len();
        let most_backlog = most_backlog(clients);
        let mut owed = Vec::new();
        let mut next = kept.cursors.first();
        while let Some(cursor) = next {
            let place = &self.history.cursors[cursor];
            let client = place.reader.client;
            if place.position == position
                && clients[client].backlog() + self.next_message_bytes(cursor) <= most_backlog
            {
                owed.push(cursor);
            }
            next = place.next_in_log();
        }

        *work += self.send_kept(clients, &owed);
        for cursor in owed {
            if self.history.is_at_end(cursor) {
                self.end_catch_up(clients, cursor);
            }
        }
    }

    /// Sends a cursor its next message, unless that alone would get the reader cut at every attempt.
    fn send_next(&mut self, clients: &mut Clients, cursor: Index) -> Work {
        let reader = self.history.cursors[cursor].reader;
        if !would_cut(clients, reader.client, self.next_message_bytes(cursor)) {
            return self.send_kept(clients, &[cursor]);
        }
        self.history.cursors[cursor].position += 1;
        self.history.totals.missed += 1;
        Work::STEP
    }

    /// At least what a cursor's next message adds to a backlog.
    fn next_message_bytes(&self, cursor: Index) -> usize {
        let cursor = &self.history.cursors[cursor];
        let topic = cursor.reader.topic;
        let kept = self.history.store.log(cursor.log).get(cursor.position);
        let kept = &self.history.store.messages[kept.expect("the cursor is at a message")];
        Envelope::most_bytes(self.pubsub_channels[topic].key(), &kept.payload)
    }

    /// Sends one kept message to `cursors`, which are all at it, and moves them on.
    fn send_kept(&mut self, clients: &mut Clients, cursors: &[Index]) -> Work {
        let history = &mut self.history;
        let Some(first) = cursors.first().map(|&first| &history.cursors[first]) else {
            return Work::NONE;
        };
        let position = first.position;
        let log = &history.store.logs[first.log].value;
        let stamp = log.stamp(position);
        let kept = log.get(position).expect("the cursor is at a message");
        let kept = &mut history.store.messages[kept];
        let mut payload = Payload::borrowing(&kept.payload, &kept.lent, &mut clients.blocks);

        // Neighbours who subscribed to the same name share an envelope.
        let reader_of = |cursor| history.cursors[cursor].reader;
        let have_one_name =
            |&one: &Index, &next: &Index| reader_of(one).topic == reader_of(next).topic;
        for readers in cursors.chunk_by(have_one_name) {
            let first = reader_of(readers[0]);
            let name = self.pubsub_channels[first.topic].key();
            let stamp = history.cursors[readers[0]].form.shown(&stamp);
            let audience = (readers.len() > 1).then(|| Audience::new(first.client, readers.len()));
            let mut envelope = Envelope::new(name, stamp, audience, &payload);
            for &cursor in readers {
                let client = reader_of(cursor).client;
                #[cfg(test)]
                history
                    .journal
                    .note(clients, client, name, log, Some(position));
                let is_sent = envelope.send(clients, client, &mut payload);
                history.totals.replayed += u64::from(is_sent);
                if is_sent && position < history.cursors[cursor].live_from {
                    self.totals.count_deliveries(1, payload.len());
                }
            }
            envelope.release(&mut clients.blocks);
        }
        for &cursor in cursors {
            history.cursors[cursor].position += 1;
        }
        payload.lend(&mut kept.lent, &mut clients.blocks);
        payload.release(&mut clients.blocks)
    }
}
