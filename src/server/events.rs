//! `notify-pubsub-events`: announces channels that gain a first subscriber or lose their last.
//!
//! Pub/sub only notes the changes. They are published between commands, so never inside a reply.
//! Long work stops early when it has noted many, so that there are never more than a slice can send.

use std::collections::VecDeque;

use super::Server;
use crate::client::Kind;
use crate::pubsub::Change;
use crate::work::Work;

pub const EVENT_PREFIX: &[u8] = b"__pubsub__:";
const OCCUPIED: &[u8] = b"__pubsub__:occupied";
const VACATED: &[u8] = b"__pubsub__:vacated";

/// The announcements that may wait: about a slice of work, and less while the round is full.
const MOST_WAITING: Work = Work::DELIVERY.times(100_000);
const MOST_WAITING_IN_FULL_ROUND: Work = Work::DELIVERY.times(25_000);

impl Server {
    /// Whether only the server may publish on `channel`.
    #[inline]
    pub fn is_reserved(&self, channel: &[u8]) -> bool {
        self.config.notify_pubsub_events && channel.starts_with(EVENT_PREFIX)
    }

    /// Whether there is any channel that clients may not publish on.
    #[inline]
    pub fn reserves_names(&self) -> bool {
        self.config.notify_pubsub_events || self.pubsub.prefixes().any()
    }

    #[inline]
    pub fn announce_changes(&mut self) {
        let next = |server: &mut Self| server.pubsub.changes.as_mut()?.pop_front();
        while let Some(change) = next(self) {
            self.announce(change);
        }
    }

    fn announce(&mut self, Change { channel, occupied }: Change) {
        self.work_per_announcement = None;
        if channel.starts_with(EVENT_PREFIX) {
            return;
        }
        let event = if occupied { OCCUPIED } else { VACATED };
        let clients = &mut self.clients;
        let published = self.pubsub.publish(clients, Kind::Channel, event, &channel);
        self.note_work(published.work);
    }

    /// Whether the work that is changing subscriptions must stop, and let the changes be announced.
    #[inline]
    pub fn has_much_to_announce(&mut self) -> bool {
        let waiting = self.pubsub.changes.as_ref().map_or(0, VecDeque::len);
        if waiting == 0 {
            return false;
        }
        let each = *self.work_per_announcement.get_or_insert_with(|| {
            let listeners = |event| self.pubsub.count_receivers(Kind::Channel, event);
            let [occupied, vacated] = [OCCUPIED, VACATED].map(listeners);
            Work::REQUEST + Work::DELIVERY * occupied.max(vacated)
        });
        let most = if self.clients.needs_writes() {
            MOST_WAITING_IN_FULL_ROUND
        } else {
            MOST_WAITING
        };
        each * waiting >= most
    }

    pub fn has_changes_to_announce(&self) -> bool {
        self.pubsub
            .changes
            .as_ref()
            .is_some_and(|changes| !changes.is_empty())
    }

    pub(super) fn apply_event_setting(&mut self) {
        self.announce_changes();
        self.pubsub.changes = self.config.notify_pubsub_events.then(VecDeque::new);
    }
}
