//! `PSUBSCRIBE __last__:GLOB`: the last message of each kept channel that matches.
//!
//! The subscription is an ordinary one to GLOB, and gets live messages from the start. Meanwhile a
//! *scan* goes through the logs, a portion at a time. It passes over a channel that has had a
//! message since, as the reader has got that live. So no message comes twice, or after a newer one.

use super::History;
use super::cursor::Reader;
use super::portion::{Portion, would_cut};
use crate::arena::Index;
use crate::client::{ClientId, Clients, Kind};
use crate::pubsub::PubSub;
use crate::pubsub::message::Message;
use crate::pubsub::views::Envelope;
use crate::stringmatch::{Passes, string_match};
use crate::work::Work;

#[derive(Clone, Copy)]
pub struct Scan {
    /// It goes on with the first log at or after this.
    next_log: Index,
    /// How many messages the store had taken when it began.
    began_at: u64,
    /// What trying its glob costs.
    passes: Passes,
}

impl History {
    /// The reader's topic is its entry in `distinct_patterns`.
    pub(in crate::pubsub) fn begin_scan(
        &mut self,
        clients: &mut Clients,
        reader: Reader,
        glob: &[u8],
    ) {
        let scan = Scan {
            next_log: Index::MIN,
            began_at: self.store.appended,
            passes: Passes::of(glob),
        };
        self.scans.insert(reader, scan);
        clients.begin_catch_up(reader.client);
    }

    /// Ends a reader's scan, if it has one.
    pub(in crate::pubsub) fn end_scan(&mut self, clients: &mut Clients, reader: Reader) {
        if self.scans.remove(&reader).is_some() {
            clients.end_catch_up(reader.client);
        }
    }

    fn first_scan_of(&self, client: ClientId) -> Option<Reader> {
        let topic = Index::MIN;
        let (&reader, _) = self.scans.range(Reader { client, topic }..).next()?;
        (reader.client == client).then_some(reader)
    }
}

impl PubSub {
    /// Goes on with a client's scans until its portion is full.
    pub(super) fn continue_scans(&mut self, clients: &mut Clients, portion: &mut Portion) {
        while let Some(reader) = self.history.first_scan_of(portion.client) {
            if !self.continue_scan(clients, reader, portion) {
                return;
            }
            self.history.end_scan(clients, reader);
        }
    }

    /// Returns whether it has been through all logs.
    fn continue_scan(
        &mut self,
        clients: &mut Clients,
        reader: Reader,
        portion: &mut Portion,
    ) -> bool {
        let mut scan = self.history.scans[&reader];
        while let Some(log) = self.history.store.logs.first_from(scan.next_log) {
            if !portion.goes_on(clients) || !self.offer_last(clients, reader, log, scan, portion) {
                self.history.scans.insert(reader, scan);
                return false;
            }
            scan.next_log = log.saturating_add(1);
        }
        true
    }

    /// Sends a log's last message, if the reader is owed it. Returns false if that has to wait for
    /// the next portion.
    fn offer_last(
        &mut self,
        clients: &mut Clients,
        reader: Reader,
        log: Index,
        scan: Scan,
        portion: &mut Portion,
    ) -> bool {
        let history = &mut self.history;
        history.update(log, &mut portion.work);
        let entry = &history.store.logs[log];
        let channel = entry.key();
        let pattern = self.distinct_patterns[reader.topic].key();
        let glob = self.views.prefixes.real_name(Kind::Pattern, pattern);
        portion.work += Work::matching(glob, channel) + scan.passes.work_on(channel);

        let last = history.store.last_valid(log, clients.now);
        let Some(kept) = last.filter(|_| entry.value.last_appended <= scan.began_at) else {
            return true;
        };
        let can_match = scan.passes.can_afford(channel);
        if can_match && !string_match(glob, channel) {
            return true;
        }
        let bytes = Envelope::most_bytes(pattern, &kept.payload) + channel.len();
        if !can_match || would_cut(clients, reader.client, bytes) {
            history.totals.missed += 1;
            return true;
        }
        if !portion.has_room(clients, bytes) {
            return false;
        }

        let mut message = Message::new(Kind::Channel, channel, &kept.payload);
        message.send_by_pattern(clients, reader.client, pattern);
        portion.work += message.work();
        message.release(&mut clients.blocks);
        history.totals.replayed += 1;
        self.totals.count_deliveries(1, kept.payload.len());
        true
    }
}
